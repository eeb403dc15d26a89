#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "plait/graph/core/array.h"

namespace plait::internal {

// Finds arrays that share memory. It goes by addresses, since the caller may wrap one piece of
// memory twice. Once it has grown to size, it allocates nothing.
class Overlaps {
 public:
  void clear();
  // Arrays are numbered in the order of these calls.
  void add(const Array& array);
  // Leaves a number out.
  void skip() { partners_.emplace_back(); }
  void find();

  // After `find`: one of the arrays that share memory with this one.
  std::optional<size_t> partner_of(size_t number) const { return partners_[number]; }

 private:
  struct Range {
    uintptr_t begin;
    uintptr_t end;
    size_t number;
  };
  std::vector<Range> ranges_;
  std::vector<std::optional<size_t>> partners_;
};

}  // namespace plait::internal
