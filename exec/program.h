#pragma once

#include <memory>
#include <source_location>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/exec/options.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait {
namespace internal {
struct CompiledProgram;
}  // namespace internal

// A graph compiled for a device. Copies share the compiled code. Threads may call `run` at the
// same time, and take turns.
class Program {
 public:
  // Takes the graph's inputs in order, and returns its outputs as new arrays on the device. An
  // input on another device is copied. On CUDA this returns before the work is done: reading an
  // output waits for it, and an index out of range is reported by the next wait.
  absl::StatusOr<std::vector<Array>> run(
      const std::vector<Array>& inputs,
      std::source_location location = std::source_location::current()) const;
  absl::StatusOr<std::vector<Array>> run(
      const std::vector<Array>& inputs, const Stream& stream,
      std::source_location location = std::source_location::current()) const;

  // As `run`, but overwrites `outputs`, which are on the program's device and share no memory with
  // each other or the inputs. The exception is an output with a donor, which must be that input:
  // it is updated in place, and no Array is spent. See docs/embedding.md for what this saves.
  absl::Status run_into(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                        const Stream& stream = {},
                        std::source_location location = std::source_location::current()) const;

  const std::vector<NamedType>& inputs() const;
  const std::vector<NamedType>& outputs() const;
  // With the named sizes that inputs of these types give. `run_into` needs such outputs.
  absl::StatusOr<std::vector<NamedType>> outputs_for(const std::vector<TensorType>& inputs) const;
  Device device() const;

 private:
  friend absl::StatusOr<Program> compile(const Graph& graph, const CompileOptions& options);
  explicit Program(std::shared_ptr<internal::CompiledProgram> compiled);

  std::shared_ptr<internal::CompiledProgram> compiled_;
};

absl::StatusOr<Program> compile(const Graph& graph, const CompileOptions& options = {});

// OK if programs can run on `device`, and otherwise the reason why not.
absl::Status check_device(Device device);

// `array` itself if it is on `device` already, or else a copy there.
absl::StatusOr<Array> to_device(const Array& array, Device device);

// Waits for all runs on `device`, on every stream, and reports their errors.
absl::Status synchronize(Device device);

}  // namespace plait
