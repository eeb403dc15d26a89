#include "plait/exec/plan/ir/dependencies.h"

#include <bitset>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

namespace plait::internal {
namespace {

// Who has used each stretch of one piece of memory.
class AccessHistory {
 public:
  void access(int64_t begin, int64_t end, bool writes, size_t step, std::set<size_t>& waits) {
    const auto last = split_at(end);
    const auto first = split_at(begin);
    for (auto stretch = first; stretch != last; ++stretch) {
      Users& users = stretch->second;
      if (users.writer) waits.insert(*users.writer);
      if (writes) waits.insert(users.readers.begin(), users.readers.end());
      users.readers.push_back(step);
    }
    if (!writes || first == last) return;
    stretches_.erase(std::next(first), last);
    first->second = {.writer = step};
  }

 private:
  struct Users {
    std::optional<size_t> writer;
    std::vector<size_t> readers;  // since then
  };

  std::map<int64_t, Users>::iterator split_at(int64_t offset) {
    return stretches_.emplace(offset, std::prev(stretches_.upper_bound(offset))->second).first;
  }

  std::map<int64_t, Users> stretches_ = {{0, {}}};  // by start
};

// Bit i tells whether a step comes after the one i places before it, directly or not.
using RecentAncestors = std::bitset<1024>;

}  // namespace

std::vector<std::vector<size_t>> find_dependencies(const Routine& routine,
                                                   const std::vector<int>& workspaces) {
  std::map<std::pair<PlannedBuffer::Kind, int64_t>, AccessHistory> memories;
  std::map<int, AccessHistory> workspace_histories;
  std::vector<RecentAncestors> ancestors(routine.steps.size());
  std::vector<std::vector<size_t>> dependencies(routine.steps.size());
  std::vector<size_t> before_halting;  // the checks, and then a step that comes after them all
  for (size_t step = 0; step < routine.steps.size(); ++step) {
    std::set<size_t> waits;
    const auto* kernel = std::get_if<Kernel>(&routine.steps[step].work);
    if (kernel != nullptr && kernel->halts_on_error) {
      waits.insert(before_halting.begin(), before_halting.end());
      if (before_halting.size() > 1) before_halting = {step};
    }
    if (may_fail(routine.steps[step])) before_halting.push_back(step);
    for (const Argument& argument : routine.steps[step].arguments) {
      const PlannedBuffer& buffer = routine.buffers[argument.buffer];
      const bool in_arena = buffer.kind == PlannedBuffer::Kind::arena;
      const int64_t start = in_arena ? buffer.position : buffer.scratch_offset.value_or(0);
      memories[{buffer.kind, in_arena ? 0 : buffer.position}].access(
          start, start + buffer.bytes(), argument.is_written, step, waits);
    }
    if (workspaces[step] != kNoWorkspace) {
      workspace_histories[workspaces[step]].access(0, 1, true, step, waits);
    }
    waits.erase(step);
    // Leaves out most of what the other dependencies imply.
    for (const size_t earlier : std::views::reverse(waits)) {
      const size_t distance = step - earlier;
      if (distance < ancestors[step].size() && ancestors[step][distance]) continue;
      dependencies[step].push_back(earlier);
      ancestors[step] |= (ancestors[earlier] | RecentAncestors(1)) << distance;
    }
  }
  return dependencies;
}

}  // namespace plait::internal
