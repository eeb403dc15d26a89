// A graph made ready for a device. Planning is pure, so it needs no such device.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "plait/exec/options.h"
#include "plait/exec/plan/ir/collective.h"
#include "plait/exec/plan/ir/kernel.h"
#include "plait/exec/plan/ir/library_call.h"
#include "plait/exec/plan/ir/optimizations.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait::internal {

struct PlanOptions {
  bool for_cuda = false;
  bool relaxed = false;
  // Without it every op that computes something gets a kernel of its own.
  bool fuse = true;
  // Leaves out what adds floats in an order that varies.
  bool deterministic = false;
  Optimizations optimizations = {};
  bool allow_tf32 = false;
  // Recomputing takes time, so smaller arenas do without.
  int64_t recompute_above_bytes = int64_t{1} << 30;
  // For each output that takes an input's memory, that input.
  std::map<size_t, size_t> donors = {};
  // cuDNN has no engine for these, so they are decomposed. An Attention here has no strides.
  std::set<Convolution> refused_convolutions = {};
  std::set<Attention> refused_attentions = {};
  // cuBLASLt has no kernel for these, so they do without their bias or else are generated.
  std::set<GemmSizes> refused_matmuls = {};
  // Without a link, the plan is that of rank 0.
  Communicator communicator = {};
  int64_t bucket_bytes = 16 << 20;
};

// Fails if `options.donate` does not fit the graph.
PlanOptions plan_options_for(const Graph& graph, const CompileOptions& options);

inline constexpr int64_t kBufferAlignment = 256;

constexpr int64_t aligned_size(int64_t bytes) {
  return ceil_div(bytes, kBufferAlignment) * kBufferAlignment;
}

struct PlannedBuffer {
  enum class Kind : uint8_t { input, output, constant, arena };

  Kind kind = Kind::arena;
  // Which input, output or constant, or the offset in the arena in bytes.
  int64_t position = 0;
  DType dtype = f32;
  int64_t elements = 0;
  // For an intermediate value that lodges in an output before that is written: where, in bytes.
  std::optional<int64_t> lodges_at = std::nullopt;

  int64_t bytes() const { return elements * size_of(dtype); }
};

struct Argument {
  int buffer = 0;
  int64_t offset = 0;  // in elements; not 0 only for the operands of a Gemm or an Attention
  bool is_written = false;
};

struct Routine;

// A cond, scan or while_loop, as graph/subgraph_ops.def defines them. Its arguments are the
// operands and then the results, all row-major, and last the scratch memory that `ControlScratch`
// divides.
struct Control {
  Op op = Op::cond;
  std::vector<Routine> bodies;  // (if_true, if_false), (body) or (body, condition)
  size_t carries = 0;
  size_t shared = 0;
  int64_t length = 0;  // of a scan; not 0
  bool reverse = false;
};

struct Step {
  std::variant<Kernel, Gemm, Convolution, Attention, Control, Collective> work;
  // For a Gemm: lhs, rhs, result and any bias. For a Convolution: input, weight, output. For an
  // Attention: query, key, value, output and log-sum-exp, then if it is backward the gradients of
  // the first four, and last the bias if there is one.
  std::vector<Argument> arguments;
  std::string label;         // the ops that it stands for
  std::string location;      // "model.cc:42: ", of the first of them
  std::string why_separate;  // for a kernel: what keeps it from being part of an earlier one
  size_t id = 0;             // its place in the order of `for_each_step`

  std::string description() const { return location + label; }
};

// Steps run in order. They never write a constant or an input that is not donated, and they write
// all of every output. No step is empty. Buffers must be aligned to kBufferAlignment on CUDA.
struct Routine {
  std::vector<NamedType> inputs;
  std::vector<NamedType> outputs;
  std::vector<PlannedBuffer> buffers;
  std::vector<Step> steps;
  int64_t arena_bytes = 0;
};

struct IndexError {
  std::string text;  // "model.cc:42: gather: an index must be in [0, 5), but is "
  bool shows_index = true;

  std::string message(int64_t index) const {
    return shows_index ? text + std::to_string(index) + "." : text;
  }
};

// What the routines of a plan share.
struct PlanTables {
  std::vector<Array> constants;          // on the CPU
  std::vector<IndexError> index_errors;  // by check_index site
  size_t collectives = 0;                // how many slots they take
};

struct Plan : Routine, PlanTables {
  // As in PlanOptions. No buffer stands for these outputs: the steps write to the inputs.
  std::map<size_t, size_t> donors;
  Communicator communicator;
};

// Whether the step checks an index, itself or in a body.
bool may_fail(const Step& step);

// The size of the buffers that a step reads or writes.
int64_t bytes_touched(const Routine& routine, const Step& step);

// Takes from the step of a kernel an argument that no instruction names.
void remove_kernel_argument(Step& step, int argument);

// Visits a step before those of its bodies.
void for_each_step(const Routine& routine,
                   const std::function<void(const Routine&, const Step&)>& visit);

Plan make_plan(const Graph& graph, const PlanOptions& options);

struct PlanTextOptions {
  bool locations = true;
  bool reasons = false;
  bool buffers = false;
};

// One line for each step, and then the memory.
std::string to_string(const Plan& plan, const PlanTextOptions& options = {});

}  // namespace plait::internal
