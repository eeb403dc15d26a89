#include "plait/exec/jit_cache.h"

#include <algorithm>
#include <optional>

#include "plait/exec/fork_guard.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {

std::shared_ptr<const JitCache::Entry> JitCache::find(const Key& key) {
  std::optional<ForkGuard> guard;
  if (!guarded([&] { guard.emplace(); }).ok()) return nullptr;  // `find_or_compile` says why.
  const std::lock_guard lock(mutex_);
  const auto found = slots_.find(key);
  if (found == slots_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return found->second.entry;
}

absl::StatusOr<std::shared_ptr<const JitCache::Entry>> JitCache::find_or_compile(
    const Key& key, const Capture& capture) {
  return guarded([&] {
    if (options_.cached_programs < 1) {
      fail("jit: cached_programs is ", options_.cached_programs, ", but must be at least 1.");
    }
    const ForkGuard guard;
    const std::lock_guard turn(compiling_);
    if (std::shared_ptr<const Entry> made_meanwhile = find(key)) return made_meanwhile;
    std::any structure;
    const Graph graph = value_or_throw(capture(structure));
    check_paths(axes_, graph.inputs());
    make_room();
    auto entry = std::make_shared<const Entry>(
        Entry{value_or_throw(compile(graph, options_)), std::move(structure)});
    const std::lock_guard lock(mutex_);
    slots_[key] = {entry, ++uses_};
    return entry;
  });
}

void JitCache::make_room() {
  std::shared_ptr<const Entry> dropped;  // Its end waits for its work, so comes after the lock's.
  const std::lock_guard lock(mutex_);
  if (std::ssize(slots_) < options_.cached_programs) return;
  const auto oldest =
      std::ranges::min_element(slots_, {}, [](const auto& slot) { return slot.second.last_use; });
  dropped = std::move(oldest->second.entry);
  slots_.erase(oldest);
}

}  // namespace plait::internal
