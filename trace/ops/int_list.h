#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace plait {

// A parameter that takes one integer or several: `1`, `{0, 2}` or a vector.
class IntList {
 public:
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  IntList(T value) : values_{static_cast<int64_t>(value)} {}
  IntList(std::initializer_list<int64_t> values) : values_(values) {}
  IntList(std::vector<int64_t> values) : values_(std::move(values)) {}

  const std::vector<int64_t>& values() const { return values_; }

 private:
  std::vector<int64_t> values_;
};

}  // namespace plait
