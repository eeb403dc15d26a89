// The passes of a softmax loss over its logits, forward and backward, are one kernel only if all
// that they read is ready before the first. The count of a masked mean is not: it follows the
// forward ones.
#include <algorithm>
#include <set>

#include "plait/exec/plan/fuse/passes.h"
#include "plait/exec/plan/ir/task.h"

namespace plait::internal {
namespace {

constexpr size_t kReach = 16;  // in tasks
// So much smaller that the kernel which it leaves does not matter.
constexpr int64_t kLeastRatio = 256;

}  // namespace

void hoist_small_statements(Draft& draft) {
  std::vector<Task>& tasks = draft.tasks;
  std::set<int> hoisted;  // buffers
  for (size_t from = 0; from < tasks.size(); ++from) {
    const auto* small = std::get_if<Statement>(&tasks[from]);
    if (small == nullptr || small->write().kind != Instruction::Kind::store) continue;
    const std::set<int> reads = small->buffers_read();
    size_t to = from;
    for (size_t at = from; at-- > from - std::min(from, kReach);) {
      const auto* other = std::get_if<Statement>(&tasks[at]);
      if (other == nullptr) break;
      if (reads.contains(other->write().argument)) {
        // What follows a large loop mostly joins its kernel, and is best left there.
        if (!hoisted.contains(other->write().argument)) to = from;
        break;
      }
      if (other->reduces() && product(other->extents) >= kLeastRatio * product(small->extents))
        to = at;
    }
    if (to < from) hoisted.insert(small->write().argument);
    const auto begin = tasks.begin();
    std::rotate(begin + static_cast<int64_t>(to), begin + static_cast<int64_t>(from),
                begin + static_cast<int64_t>(from + 1));
  }
}

}  // namespace plait::internal
