#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "plait/graph/core/buffer.h"

namespace plait::internal {

// One copy of each constant for all plans of a program with named sizes. They go by their values,
// since each plan folds its own casts and transposes of a model's weights.
template <class Copy>
class SharedConstants {
 public:
  // It lasts as long as a plan holds it. `make` gives a Copy, if there is none yet.
  template <class Make>
  std::shared_ptr<const Copy> find_or_make(const Array& value, const Make& make) {
    auto& alike = by_bytes_[value.type().num_bytes()];
    std::erase_if(alike, [](const std::weak_ptr<Entry>& entry) { return entry.expired(); });
    for (const std::weak_ptr<Entry>& weak : alike) {
      const std::shared_ptr<Entry> entry = weak.lock();
      if (entry && same_bits(entry->value, value)) return {entry, &entry->copy};
    }
    const auto entry = std::make_shared<Entry>(value, make());
    alike.push_back(entry);
    return {entry, &entry->copy};
  }

 private:
  struct Entry {
    Entry(Array on_host, Copy made) : value(std::move(on_host)), copy(std::move(made)) {}

    Array value;
    Copy copy;
  };

  std::map<int64_t, std::vector<std::weak_ptr<Entry>>> by_bytes_;
};

}  // namespace plait::internal
