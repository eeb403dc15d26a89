// Arithmetic on shapes and lists of axes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/graph/core/sizes.h"
#include "plait/graph/core/type.h"

namespace plait::internal {

using Ints = std::vector<int64_t>;

inline constexpr int64_t kMaxRank = 64;
// Leaves room to multiply by an element size and to add offsets without overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

// Fails on a negative or a named size, or on a shape beyond the limits above.
void check_shape(const Shape& shape);
// The same for a shape in a graph, which may have names. `specialize` checks their values.
void check_graph_shape(const Shape& shape);

// These and `count_windows` take named sizes too.
int64_t product(std::span<const int64_t> values);
std::string bracketed(std::span<const int64_t> values);  // "[2,3]"

Ints range(int64_t begin, int64_t end);
inline Ints range(int64_t end) { return range(0, end); }
bool contains(const Ints& values, int64_t value);
Ints joined(Ints first, const Ints& second, const Ints& third = {});
Ints head(const Ints& values, int64_t count);
Ints tail(const Ints& values, int64_t count);
Ints inserted(Ints values, int64_t position, int64_t value);
Ints shifted(Ints values, int64_t offset);
Ints picked(const Ints& values, const Ints& positions);
Ints without(const Ints& values, const Ints& positions);
Ints with_ones_at(Shape shape, const Ints& axes);
Ints inverse_permutation(const Ints& permutation);
Ints row_major_strides(const Shape& shape);

// NumPy's rule. Empty when the shapes do not broadcast.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// How many windows fit along an axis of `size` elements, padding included.
int64_t count_windows(int64_t size, int64_t window, int64_t stride, int64_t dilation);

}  // namespace plait::internal
