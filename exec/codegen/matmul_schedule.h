// How a kernel that holds a matmul is cut into tiles. This affects only speed.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plait/exec/plan/ir/kernel.h"
#include "plait/exec/plan/target.h"

namespace plait::internal {

// Beside kLaneVariable, a tile's indices are in these.
inline constexpr int kOuterVariable = 0;  // the side of an operand that the result has, or else m
inline constexpr int kInnerVariable = 1;  // an operand's k, or else n
inline constexpr int kBatchVariable = 3;

// How threads bring one operand into shared memory.
struct OperandSchedule {
  int value = 0;              // the instruction that gives an element
  std::vector<int> work;      // that and all it needs, in order
  int64_t extent = 1;         // m or n
  int64_t tile = 1;           // a block's share of that
  int64_t part = 1;           // a warp's share on tensor cores, and else a thread's
  bool along_depth = true;    // whether neighbours in memory are neighbours in k
  int64_t element_bytes = 1;  // as fetched
  int64_t lanes = 1;
  bool is_streamed = false;  // not worth its room in the cache
};

// A block computes a tile of the result, `depth` terms at a step. It fetches the next step's
// operands into registers while it multiplies those in shared memory.
struct MatmulSchedule {
  int reduction = 0;
  OperandSchedule lhs;
  OperandSchedule rhs;
  bool widens = false;  // whether floats are multiplied as doubles, on tensor cores
  int64_t depth = 1;
  int64_t threads = 1;
  int64_t result_lanes = 1;
  int64_t resident_blocks = 1;  // that a multiprocessor must have registers for
};

// Empty if the kernel has no matmul.
std::optional<MatmulSchedule> choose_matmul_schedule(const Kernel& kernel, const Target& target);

// The kernel in the variables of an operand's tile, or of the result's.
Kernel in_operand_variables(const Kernel& kernel, const OperandSchedule& operand, bool is_lhs);
Kernel in_result_variables(const Kernel& kernel, int64_t lanes);

}  // namespace plait::internal
