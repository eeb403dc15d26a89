#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace plait::internal::cuda {

// Remembers the most recently used results of a slow build. Thread-safe. A thread waits for
// another's build only if both want the same key.
template <class Key, class Value>
class BuildCache {
 public:
  explicit BuildCache(size_t capacity) : capacity_(capacity) {}

  // If `build` throws or returns nothing, the next call for the key builds again.
  template <class Build>
  std::optional<Value> get(const Key& key, const Build& build) {
    const std::shared_ptr<Slot> slot = slot_for(key);
    const std::lock_guard lock(slot->building);
    if (!slot->value) slot->value = build();
    return slot->value;
  }

 private:
  struct Slot {
    std::mutex building;
    std::optional<Value> value;
  };
  struct Entry {
    std::shared_ptr<Slot> slot;
    uint64_t last_use = 0;
  };

  std::shared_ptr<Slot> slot_for(const Key& key) {
    std::shared_ptr<Slot> evicted;  // Outlives the lock, since freeing may wait for the GPU.
    const std::lock_guard lock(mutex_);
    auto entry = entries_.find(key);
    if (entry == entries_.end())
      entry = entries_.emplace(key, Entry{std::make_shared<Slot>()}).first;
    entry->second.last_use = ++clock_;
    std::shared_ptr<Slot> slot = entry->second.slot;
    if (entries_.size() > capacity_) {
      const auto oldest = std::ranges::min_element(
          entries_, {}, [](const auto& other) { return other.second.last_use; });
      evicted = std::move(oldest->second.slot);
      entries_.erase(oldest);
    }
    return slot;
  }

  size_t capacity_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace plait::internal::cuda
