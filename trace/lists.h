// Cutting and joining the lists of a node's operands and results.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace plait::internal {

// One for each element of another list.
using Flags = std::vector<bool>;

inline bool any_set(const Flags& flags) { return std::ranges::count(flags, true) > 0; }

inline Flags either_set(Flags a, const Flags& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] || b[i];
  return a;
}

template <class T, class... More>
std::vector<T> chained(std::vector<T> first, const More&... more) {
  (first.insert(first.end(), more.begin(), more.end()), ...);
  return first;
}

// Hands out a list's elements from the front.
template <class T>
class Cursor {
 public:
  explicit Cursor(std::vector<T> list) : list_(std::move(list)) {}

  std::vector<T> next(size_t count) {
    const auto first = list_.begin() + static_cast<int64_t>(taken_);
    taken_ += count;
    return {first, first + static_cast<int64_t>(count)};
  }
  std::vector<T> rest() { return next(list_.size() - taken_); }

 private:
  std::vector<T> list_;
  size_t taken_ = 0;
};

template <class T>
std::vector<T> flagged(const std::vector<T>& list, const Flags& flags) {
  std::vector<T> result;
  for (size_t i = 0; i < list.size(); ++i) {
    if (flags[i]) result.push_back(list[i]);
  }
  return result;
}

// Undoes `flagged`, with gaps for the other elements.
template <class T>
std::vector<std::optional<T>> at_flags(const std::vector<T>& list, const Flags& flags) {
  std::vector<std::optional<T>> result(flags.size());
  size_t next = 0;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) result[i] = list.at(next++);
  }
  return result;
}

template <class T>
Flags presence_of(const std::vector<std::optional<T>>& list) {
  Flags flags;
  for (const std::optional<T>& element : list) flags.push_back(element.has_value());
  return flags;
}

template <class T>
std::vector<T> without_gaps(const std::vector<std::optional<T>>& list) {
  std::vector<T> result;
  for (const std::optional<T>& element : list) {
    if (element.has_value()) result.push_back(*element);
  }
  return result;
}

}  // namespace plait::internal
