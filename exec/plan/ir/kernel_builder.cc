#include "plait/exec/plan/ir/kernel_builder.h"

#include <utility>

#include "plait/graph/core/element.h"

namespace plait::internal {

using Kind = Instruction::Kind;

int KernelBuilder::add(Instruction instruction) {
  if (instruction.kind == Kind::accumulate) {  // Each one counts.
    instructions_.push_back(std::move(instruction));
    return static_cast<int>(instructions_.size() - 1);
  }
  // Compared by bits, since 0.0 is not -0.0.
  int64_t bits = 0;
  write_element(&bits, instruction.dtype, 0, instruction.value);
  Key key(instruction.kind, instruction.dtype, instruction.op, instruction.operands,
          instruction.index, instruction.argument, instruction.guard, instruction.limit,
          instruction.site, bits);
  const auto [entry, is_new] = known_.try_emplace(std::move(key), instructions_.size());
  if (is_new) instructions_.push_back(std::move(instruction));
  return entry->second;
}

int KernelBuilder::constant(Scalar value, DType dtype) {
  return add({.kind = Kind::constant, .dtype = dtype, .value = convert(value, dtype)});
}

int KernelBuilder::apply(Op op, DType dtype, std::vector<int> operands) {
  return add({.kind = Kind::apply, .dtype = dtype, .op = op, .operands = std::move(operands)});
}

int KernelBuilder::cast(int value, DType dtype) {
  return instructions_[value].dtype == dtype ? value : apply(Op::cast, dtype, {value});
}

int KernelBuilder::guard_range(int guard, const Index& index, int64_t limit) {
  if (guard == kNever || limit <= 0 || index.max() < 0 || index.min() >= limit) return kNever;
  if (index.min() >= 0 && index.max() < limit) return guard;
  const int test = add({.kind = Kind::in_range, .dtype = boolean, .index = index, .limit = limit});
  return guard == kNoGuard ? test : apply(Op::logical_and, boolean, {guard, test});
}

Instruction renumbered(Instruction instruction, const std::vector<int>& new_ids,
                       const Indices* variables) {
  for (int& operand : instruction.operands) operand = new_ids[operand];
  if (instruction.guard != kNoGuard) instruction.guard = new_ids[instruction.guard];
  if (variables == nullptr && !instruction.index.uses_computed()) return instruction;
  instruction.index = instruction.index.substitute([&](const Digit& leaf) {
    if (leaf.base == Digit::Base::computed) {
      return Index::computed(new_ids[leaf.id], leaf.base_max + 1);
    }
    return variables != nullptr ? variables->at(leaf.id)
                                : Index::variable(leaf.id, leaf.base_max + 1);
  });
  return instruction;
}

Instructions without_dead_instructions(const Instructions& instructions) {
  std::vector<bool> live(instructions.size());
  for (size_t id = instructions.size(); id-- > 0;) {
    const Instruction& instruction = instructions[id];
    if (instruction.writes() || instruction.kind == Kind::check_index) live[id] = true;
    if (!live[id]) continue;
    for (const int dependency : instruction.dependencies()) live[dependency] = true;
  }
  Instructions result;
  std::vector<int> new_ids(instructions.size());
  for (size_t id = 0; id < instructions.size(); ++id) {
    new_ids[id] = static_cast<int>(result.size());
    if (live[id]) result.push_back(renumbered(instructions[id], new_ids));
  }
  return result;
}

}  // namespace plait::internal
