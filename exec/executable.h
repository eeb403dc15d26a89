#pragma once

#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "plait/exec/options.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/array.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/graph.h"

namespace plait::internal {

struct StepTime {
  std::string label;
  double microseconds = 0;       // the least of a few runs
  std::set<int32_t> lines = {};  // as in Step
  // What it cannot do without. Both are 0 where they are unknown, as for a loop.
  double bytes = 0;
  double flops = 0;   // of a matmul, a convolution or attention
  DType dtype = f32;  // of their factors
};

// What a back end keeps for a Stream. The defaults suit the CPU.
class StreamState {
 public:
  explicit StreamState(Device device) : device_(device) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  virtual ~StreamState() = default;

  Device device() const { return device_; }
  virtual void* handle() const { return nullptr; }
  virtual void wait() {}
  // Fails as this thread's latest run does, which was on this stream. Waits only if that can fail.
  virtual void wait_if_checking() {}

 private:
  Device device_;
};

struct StreamAccess {
  static Stream make(std::shared_ptr<StreamState> state) { return Stream(std::move(state)); }
  static StreamState* state(const Stream& stream) { return stream.state_.get(); }
};

// What a back end makes of a graph. One thread uses it at a time.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  // The inputs have the right types, but may be on any device. A donated one is on this device and
  // shares its memory with no other, and may come back as an output.
  virtual std::vector<Array> run(const std::vector<Array>& inputs) = 0;
  // `stream` is on this device, or is empty.
  virtual std::vector<Array> run_on(const std::vector<Array>& inputs, const Stream& /*stream*/) {
    return run(inputs);
  }

  // The outputs have the right types and are on this device. One with a donor is that input, and
  // the others share no memory with anything.
  virtual void run_into(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                        const Stream& /*stream*/) {
    const std::vector<Array> results = run(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      throw_if_error(Array(outputs[i]).copy_from(results[i]));
    }
  }

  // For a padded graph on CUDA: as `run_on`, with outputs of these types. Here and in `run_into`,
  // an array may be smaller than the graph's type for it, and stands for the first elements.
  virtual std::vector<Array> run_padded(const std::vector<Array>& /*inputs*/,
                                        const std::vector<NamedType>& /*outputs*/,
                                        const Stream& /*stream*/) {
    fail("this device runs no padded graphs.");
  }

  // The time of each step within a whole run. Empty for a back end without steps.
  virtual std::vector<StepTime> profile(const std::vector<Array>& /*inputs*/) { return {}; }
};

// The working memory of executables that never run at the same time. Its type is the back end's.
using SharedMemory = std::weak_ptr<void>;

// What `shared` holds, or else a new one, which it then holds. It may be null.
template <class Memory, class... Arguments>
std::shared_ptr<Memory> share(SharedMemory* shared, Arguments&&... arguments) {
  if (const std::shared_ptr<void> known = shared == nullptr ? nullptr : shared->lock())
    return std::static_pointer_cast<Memory>(known);
  auto made = std::make_shared<Memory>(std::forward<Arguments>(arguments)...);
  if (shared != nullptr) *shared = made;
  return made;
}

// For a graph of fixed shapes.
std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options,
                                            SharedMemory* shared = nullptr);

}  // namespace plait::internal
