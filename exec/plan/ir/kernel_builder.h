// Builds a list of instructions in which nothing is computed twice.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "plait/exec/plan/ir/kernel.h"

namespace plait::internal {

using Instructions = std::vector<Instruction>;

class KernelBuilder {
 public:
  // Returns the new instruction, or an equal one that is there already.
  int add(Instruction instruction);

  int constant(Scalar value, DType dtype);
  int apply(Op op, DType dtype, std::vector<int> operands);
  int cast(int value, DType dtype);

  // `guard` and 0 <= index < limit. That may be kNoGuard (always) or kNever.
  int guard_range(int guard, const Index& index, int64_t limit);
  static constexpr int kNever = -2;

  const Instruction& operator[](int id) const { return instructions_[id]; }
  Instructions take() { return std::move(instructions_); }

 private:
  using Key = std::tuple<Instruction::Kind, DType, Op, std::vector<int>, Index, int, int, int64_t,
                         int, int64_t>;

  Instructions instructions_;
  std::map<Key, int> known_;
};

// `instruction` with the instructions that it reads renumbered by `new_ids`, and with variable i
// replaced by `(*variables)[i]` if those are given.
Instruction renumbered(Instruction instruction, const std::vector<int>& new_ids,
                       const Indices* variables = nullptr);

// Keeps what a write or an index check needs.
Instructions without_dead_instructions(const Instructions& instructions);

}  // namespace plait::internal
