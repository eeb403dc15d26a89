// A graph made ready for a device. Planning is pure, so it needs no such device.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "plait/exec/library_call.h"
#include "plait/exec/plan/kernel.h"
#include "plait/graph/array.h"
#include "plait/graph/graph.h"

namespace plait::internal {

struct PlanOptions {
  bool for_cuda = false;
  bool relaxed = false;
  // Without it every op that computes something gets a kernel of its own.
  bool fuse = true;
  // cuDNN has no engine for these, so they become an unfold and a matrix product.
  std::set<Convolution> refused_convolutions = {};
};

inline constexpr int64_t kBufferAlignment = 256;

struct PlannedBuffer {
  enum class Kind : uint8_t { input, output, constant, arena };

  Kind kind = Kind::arena;
  // Which input, output or constant, or the offset in the arena in bytes.
  int64_t position = 0;
  DType dtype = f32;
  int64_t elements = 0;

  int64_t bytes() const { return elements * size_of(dtype); }
};

struct Argument {
  int buffer = 0;
  int64_t offset = 0;  // in elements; not 0 only for a Gemm's operands

  auto operator<=>(const Argument&) const = default;
};

struct Step {
  std::variant<Kernel, Gemm, Convolution> work;
  // For a Gemm: lhs, rhs, result. For a Convolution: input, weight, output.
  std::vector<Argument> arguments;
  std::string label;  // the ops and source line that it stands for
};

// Steps run in order. They never write an input or a constant, and they write all of every output.
// No step is empty. Buffers must be aligned to kBufferAlignment on CUDA.
struct Plan {
  std::vector<NamedType> inputs;
  std::vector<NamedType> outputs;
  std::vector<Array> constants;  // on the CPU
  std::vector<PlannedBuffer> buffers;
  std::vector<Step> steps;
  int64_t arena_bytes = 0;
  // For each check_index site, a message to complete with the index that was found:
  // "model.cc:42: gather: an index must be in [0, 5), but is ".
  std::vector<std::string> index_errors;
};

Plan make_plan(const Graph& graph, const PlanOptions& options);

// One line for each step.
std::string to_string(const Plan& plan);

}  // namespace plait::internal
