// Decompositions of the ops that slide a window.
#include <algorithm>
#include <limits>

#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

constexpr double kBelowAll = -std::numeric_limits<double>::infinity();

int64_t spatial_rank(const Attributes& attributes) { return std::ssize(attributes.ints("stride")); }

bool is_padded(const Attributes& pool) {
  return std::ranges::any_of(pool.ints("padding"), [](int64_t width) { return width > 0; });
}

// A pool's padding for each axis of `x`.
Ints padding_of(const Tensor& x, const Attributes& pool) {
  return joined(Ints(x.rank() - spatial_rank(pool), 0), pool.ints("padding"));
}

// [..., sizes] to [..., positions, window].
Tensor pool_windows(Tensor x, const Attributes& pool, Scalar fill) {
  if (is_padded(pool)) {
    const Ints widths = padding_of(x, pool);
    x = record(Op::pad, {x},
               {{"high", widths},
                {"interior", Ints(x.rank(), 0)},
                {"low", widths},
                {"value", to_attribute(fill)}});
  }
  return record(Op::unfold, {x}, pool.without("padding"));
}

Ints window_axes(const Tensor& windows, const Attributes& pool) {
  return range(windows.rank() - spatial_rank(pool), windows.rank());
}

Tensor box(const Tensor& x, const Ints& start, const Ints& stop) {
  return record(Op::slice, {x}, {{"start", start}, {"step", Ints(x.rank(), 1)}, {"stop", stop}});
}

// The transpose of `pool_windows` on a tensor like `x`.
Tensor fold_pool_windows(const Tensor& windows, const Tensor& x, const Attributes& pool) {
  const Ints widths = padding_of(x, pool);
  Ints stop = x.shape();
  Shape padded = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    stop[axis] = x.dim(axis) + widths[axis];
    padded[axis] = x.dim(axis) + 2 * widths[axis];
  }
  const Tensor folded = record(Op::fold, {windows},
                               {{"dilation", pool.ints("dilation")},
                                {"size", tail(padded, spatial_rank(pool))},
                                {"stride", pool.ints("stride")}});
  return is_padded(pool) ? box(folded, widths, stop) : folded;
}

// True for one element of each of the `windows` of `x`: the first that is largest, or NaN.
Tensor first_maxima(const Tensor& x, const Tensor& windows, const Attributes& pool) {
  const Ints axes = window_axes(windows, pool);
  const Tensor equals_largest = windows == amax(windows, axes, /*keep_axes=*/true);
  Tensor is_largest = logical_or(equals_largest, is_nan(windows));
  if (is_padded(pool)) {
    // Padding ties with an input of -inf, but must not take its cotangent.
    const Tensor inside = full(tail(x.shape(), spatial_rank(pool)), true, boolean);
    is_largest = logical_and(is_largest, pool_windows(inside, pool, false));
  }
  const Shape& window = pool.ints("window");
  const int64_t count = product(window);
  // The backward pass reads each window's choice several times, so it is as narrow as can be.
  const Tensor offsets = reshape(iota(count, count < 256 ? u8 : i32), window);
  return offsets == amin(where(is_largest, offsets, count), axes, /*keep_axes=*/true);
}

}  // namespace

// Along each spatial axis, window offset w gets a row with its values `stride` apart. The rows are
// padded to size + dilation and read back as rows of `size`, which moves row w right by
// w * dilation. Summing the rows then adds all that lands on one element.
Tensors fold(const Tensors& operands, const Attributes& attributes) {
  const Tensor& windows = operands[0];
  const int64_t spatial = spatial_rank(attributes);
  const int64_t leading = windows.rank() - 2 * spatial;
  Ints permutation = range(leading);
  Ints interior(windows.rank(), 0);
  Ints high(windows.rank(), 0);
  Shape long_rows = head(windows.shape(), leading);
  Shape short_rows = long_rows;
  Shape skewed = long_rows;
  Ints offset_axes;
  for (int64_t i = 0; i < spatial; ++i) {
    const Dim positions = windows.shape()[leading + i];
    const int64_t window = windows.shape()[leading + spatial + i];
    const Dim size = attributes.ints("size")[i];
    const int64_t stride = attributes.ints("stride")[i];
    const Dim row = size + attributes.ints("dilation")[i];
    const int64_t offset_axis = leading + 2 * i;
    permutation.insert(permutation.end(), {leading + spatial + i, leading + i});
    interior[offset_axis + 1] = stride - 1;
    high[offset_axis + 1] = row - (positions + max(positions - 1, 0) * (stride - 1));
    long_rows.push_back(window * row);
    short_rows.push_back(window * size);
    skewed.insert(skewed.end(), {window, size});
    offset_axes.push_back(offset_axis);
  }
  const Tensor rows = record(Op::pad, {transpose(windows, permutation)},
                             {{"high", high},
                              {"interior", interior},
                              {"low", Ints(windows.rank(), 0)},
                              {"value", to_attribute(0)}});
  const Tensor cut = box(reshape(rows, long_rows), Ints(leading + spatial, 0), short_rows);
  return {sum(reshape(cut, skewed), offset_axes)};
}

Tensors conv_transpose(const Tensors& operands, const Attributes& attributes) {
  return {record(Op::convolution_backward_input, {operands[0], operands[1]}, attributes)};
}

Tensors max_pool(const Tensors& operands, const Attributes& attributes) {
  const Tensor windows = pool_windows(operands[0], attributes, kBelowAll);
  return {amax(windows, window_axes(windows, attributes))};
}

Tensors max_pool_by_selection(const Tensors& operands, const Attributes& attributes) {
  const Tensor windows = pool_windows(operands[0], attributes, kBelowAll);
  const Tensor chosen = where(first_maxima(operands[0], windows, attributes), windows, 0);
  return {sum(chosen, window_axes(windows, attributes))};
}

Tensors max_pool_backward(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[1];
  const Tensor is_first = first_maxima(x, pool_windows(x, attributes, kBelowAll), attributes);
  const Tensor cotangent =
      reshape(operands[0], joined(operands[0].shape(), Ints(spatial_rank(attributes), 1)));
  return {fold_pool_windows(where(is_first, cotangent, 0), x, attributes)};
}

Tensors avg_pool(const Tensors& operands, const Attributes& attributes) {
  const Tensor windows = pool_windows(operands[0], attributes, 0);
  const auto count = static_cast<double>(product(attributes.ints("window")));
  return {sum(windows, window_axes(windows, attributes)) / count};
}

}  // namespace plait::internal::decompositions
