#include "plait/exec/plan/ir/kernel.h"

#include <algorithm>

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

// `roots` and what they need for each column, in order.
std::vector<int> column_work(const Kernel& kernel, const std::vector<bool>& varies,
                             const std::vector<int>& roots) {
  std::vector<bool> needed(kernel.instructions.size());
  for (const int root : roots) needed[root] = true;
  std::vector<int> work;
  for (int id = static_cast<int>(needed.size()) - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    work.push_back(id);
    for (const int dependency : kernel.instructions[id].dependencies()) {
      if (varies[dependency]) needed[dependency] = true;
    }
  }
  std::ranges::reverse(work);
  return work;
}

}  // namespace

std::vector<int> Instruction::dependencies() const {
  std::vector<int> result = operands;
  if (guard != kNoGuard) result.push_back(guard);
  index.for_each_leaf([&](const Digit& leaf) {
    if (leaf.base == Digit::Base::computed) result.push_back(leaf.id);
  });
  return result;
}

bool Kernel::checks_indices() const {
  return std::ranges::any_of(instructions,
                             [](const Instruction& one) { return one.kind == Kind::check_index; });
}

int64_t Kernel::rows_in_a_group() const {
  const auto sum = std::ranges::find(instructions, Kind::store_sum, &Instruction::kind);
  return sum == instructions.end() ? 1 : sum->limit;
}

std::vector<int> needed_for(const Kernel& kernel, const std::vector<int>& roots) {
  return column_work(kernel, std::vector<bool>(kernel.instructions.size(), true), roots);
}

PhasedKernel split_into_phases(const Kernel& kernel) {
  const int count = static_cast<int>(kernel.instructions.size());
  PhasedKernel result{.varies_by_column = std::vector<bool>(count)};
  std::vector<size_t> ready(count);  // the first phase that can use each result
  std::vector<std::vector<int>> roots;
  for (int id = 0; id < count; ++id) {
    const Instruction& instruction = kernel.instructions[id];
    bool varies = instruction.index.uses_variable(kColumnVariable);
    size_t phase = 0;
    for (const int dependency : instruction.dependencies()) {
      varies = varies || result.varies_by_column[dependency];
      phase = std::max(phase, ready[dependency]);
    }
    if (phase >= result.phases.size()) {
      result.phases.resize(phase + 1);
      roots.resize(phase + 1);
    }
    const bool reduces = instruction.kind == Kind::reduce;
    result.varies_by_column[id] = varies && !reduces;
    ready[id] = phase + (reduces ? 1 : 0);
    if (reduces || (varies && (instruction.writes() || instruction.kind == Kind::check_index))) {
      roots[phase].push_back(id);
    } else if (!varies) {
      result.phases[phase].once.push_back(id);
    }
  }
  for (size_t phase = 0; phase < roots.size(); ++phase) {
    result.phases[phase].each_column = column_work(kernel, result.varies_by_column, roots[phase]);
  }
  return result;
}

}  // namespace plait::internal
