// The last form of a plan: buffers, and the steps that fill them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "plait/exec/plan/ir/collective.h"
#include "plait/exec/plan/ir/fused_gemm.h"
#include "plait/exec/plan/ir/kernel.h"
#include "plait/exec/plan/ir/library_call.h"
#include "plait/exec/plan/ir/options.h"
#include "plait/exec/plan/planned_memory.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait::internal {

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
  // For an intermediate value that is kept in an output before that is written: where, in bytes.
  std::optional<int64_t> scratch_offset = std::nullopt;

  int64_t bytes() const { return elements * size_of(dtype); }
};

struct Argument {
  int buffer = 0;
  int64_t offset = 0;  // in elements; in a kernel, 0 until the last pass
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
  bool in_place = false;  // The body of this scan writes the next carries over its inputs.
};

struct Step {
  std::variant<Kernel, FusedGemm, LibraryCall, Control, Collective> work;
  std::vector<Argument> arguments;
  std::string label;             // the ops that it stands for
  std::string location;          // "model.cc:42: ", of the first of them
  std::string why_separate;      // for a kernel: what keeps it from being part of an earlier one
  size_t id = 0;                 // its place in the order of `for_each_step`
  std::set<int32_t> lines = {};  // of its ops
  bool is_repeat = false;        // of an earlier step, whose results were not kept

  std::string description() const { return location + label; }

  // The work if it is of this kind, which may be one kind of library call. Otherwise null.
  template <class Work>
  const Work* as() const {
    if constexpr (std::is_convertible_v<Work, LibraryCall> && !std::is_same_v<Work, LibraryCall>) {
      return std::get_if<Work>(std::get_if<LibraryCall>(&work));
    } else {
      return std::get_if<Work>(&work);
    }
  }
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

// What the routines of a plan share. A candidate fills a continuation, which is dropped if it
// loses.
struct PlanTables {
  std::vector<Array> constants;          // on the CPU
  std::vector<IndexError> index_errors;  // by check_index site
  size_t collectives = 0;                // how many slots they take
  // The numbers of the first entries.
  int64_t first_constant = 0;
  int64_t first_site = 0;

  PlanTables continuation() const;
  void append(PlanTables continued);
};

struct Plan : Routine, PlanTables {
  Target target;
  Donors donors;  // No buffer stands for these outputs: the steps write to the inputs.
  Communicator communicator;
};

PlannedMemory memory_of(const Routine& routine, const PlanTables& tables, const Donors& donors);

inline constexpr int kNeverUsed = -1;

// For each buffer, the positions of the first and the last step that use it.
struct Lifetimes {
  std::vector<int> first_use;
  std::vector<int> last_use;
};

Lifetimes find_lifetimes(const Routine& routine);

// Whether the step checks an index or runs a user's code, itself or in a body.
bool may_fail(const Step& step);

// Whether exec/codegen writes its kernel.
bool is_generated(const Step& step);

// The size of the buffers that a step reads or writes.
int64_t bytes_touched(const Routine& routine, const Step& step);

// The matmul and the kernel that the step of a FusedGemm stands for, with `result` between them.
std::array<Step, 2> unfused(const Step& step, const Argument& result);

// Takes from the step of a kernel an argument that no instruction names.
void remove_kernel_argument(Step& step, int argument);

// Visits a step before those of its bodies.
void for_each_step(const Routine& routine,
                   const std::function<void(const Routine&, const Step&)>& visit);

}  // namespace plait::internal
