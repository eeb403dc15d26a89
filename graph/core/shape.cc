#include "plait/graph/core/shape.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {

void check_shape(const Shape& shape) {
  if (any_named(shape))
    fail("the shape ", bracketed(shape), " has a named size, but must be fixed here.");
  check_graph_shape(shape);
}

void check_graph_shape(const Shape& shape) {
  if (std::ssize(shape) > kMaxRank) {
    fail("a shape has ", shape.size(), " axes, and the limit is ", kMaxRank, ".");
  }
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (is_named(size) && Dim(size).bounds().max >= 0) continue;
    if (size < 0 || is_named(size)) fail("the shape ", bracketed(shape), " has a negative size.");
    // Axes of size 0 count as 1, so that the product of any of the axes is in range too.
    if (size > kMaxElements / elements) fail("the shape ", bracketed(shape), " is too large.");
    elements *= std::max<int64_t>(size, 1);
  }
}

int64_t product(std::span<const int64_t> values) {
  if (any_named(values)) {
    Dim total = 1;
    for (const int64_t value : values) total = total * value;
    return total;
  }
  uint64_t result = 1;
  for (const int64_t value : values) result *= static_cast<uint64_t>(value);
  return static_cast<int64_t>(result);
}

std::string bracketed(std::span<const int64_t> values) {
  const auto format = [](std::string* out, int64_t value) { *out += to_string(Dim(value)); };
  return absl::StrCat("[", absl::StrJoin(values, ",", format), "]");
}

Ints range(int64_t begin, int64_t end) {
  Ints values(std::max<int64_t>(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

bool contains(const Ints& values, int64_t value) {
  return std::ranges::find(values, value) != values.end();
}

Ints joined(Ints first, const Ints& second, const Ints& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

Ints head(const Ints& values, int64_t count) { return {values.begin(), values.begin() + count}; }

Ints tail(const Ints& values, int64_t count) { return {values.end() - count, values.end()}; }

Ints inserted(Ints values, int64_t position, int64_t value) {
  values.insert(values.begin() + position, value);
  return values;
}

Ints shifted(Ints values, int64_t offset) {
  for (int64_t& value : values) value += offset;
  return values;
}

Ints picked(const Ints& values, const Ints& positions) {
  Ints result;
  for (const int64_t position : positions) result.push_back(values.at(position));
  return result;
}

Ints without(const Ints& values, const Ints& positions) {
  Ints result;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!contains(positions, i)) result.push_back(values[i]);
  }
  return result;
}

Ints with_ones_at(Shape shape, const Ints& axes) {
  for (const int64_t axis : axes) shape.at(axis) = 1;
  return shape;
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse.at(permutation[i]) = i;
  return inverse;
}

Ints row_major_strides(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t i = std::ssize(shape) - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const size_t offset = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[offset + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      return std::nullopt;
    }
  }
  return result;
}

int64_t count_windows(int64_t size, int64_t window, int64_t stride, int64_t dilation) {
  const Dim extent = (Dim(window) - 1) * dilation + 1;
  return surely_less(size, extent) ? 0 : ((size - extent) / stride + 1).code();
}

}  // namespace plait::internal
