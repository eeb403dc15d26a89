// Decompositions of the ops that resize the last axes, one axis at a time. Positions are computed
// in integers, so they do not depend on a rounding.
#include <algorithm>

#include "plait/rewrite/decompose/named_sizes.h"
#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

// Calls `resize(x, axis, new size)` for each axis that changes.
template <class Resize>
Tensors along_each_axis(Tensor x, const Attributes& attributes, const Resize& resize) {
  const Ints& sizes = attributes.ints("size");
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const int64_t axis = x.rank() - std::ssize(sizes) + i;
    if (x.size(axis) != sizes[i]) x = resize(x, axis, sizes[i]);
  }
  return {x};
}

// `values`, whose first axis is to broadcast along `axis` of `x`.
Tensor aligned(const Tensor& values, const Tensor& x, int64_t axis) {
  return reshape(values, joined(values.shape(), Ints(x.rank() - axis - 1, 1)));
}

Tensor nearest(const Tensor& x, int64_t axis, Dim size) {
  const Dim old = x.size(axis);
  // The gradient of this is a sum, which needs no atomics.
  if (const std::optional<Dim> copies = exact_quotient(size, old))
    return repeat_interleave(x, *copies, axis);
  return take(x, axis, floor_divide(iota(size) * old, size));
}

Tensor interpolated(const Tensor& x, int64_t axis, Dim size, bool align_corners) {
  const Dim old = x.size(axis);
  const Tensor numerators =
      align_corners ? iota(size) * (old - 1) : maximum(iota(size) * (2 * old) + (old - size), 0);
  const Dim denominator = align_corners ? max(size - 1, 1) : 2 * size;
  const Tensor below = floor_divide(numerators, denominator);
  const Tensor fraction = aligned(
      cast(remainder(numerators, denominator), x.dtype()) / as_number(denominator), x, axis);
  const Tensor rest = 1 - fraction;
  const Tensor from_below = take(x, axis, below) * rest;
  return from_below + take(x, axis, minimum(below + 1, old - 1)) * fraction;
}

Tensor averaged(const Tensor& x, int64_t axis, Dim size) {
  const Dim old = x.size(axis);
  const Tensor scaled = iota(size) * old;
  const Tensor starts = floor_divide(scaled, size);
  const Tensor counts = floor_divide(scaled + (old + size - 1), size) - starts;
  const Tensor steps = iota(min(divided_up(old, size) + 1, old));
  const Tensor windows = take(x, axis, minimum(unsqueeze(starts, 1) + steps, old - 1));
  const Tensor is_inside = aligned(steps < unsqueeze(counts, 1), x, axis);
  const Tensor totals = sum(where(is_inside, windows, 0), axis + 1);
  return totals / aligned(cast(counts, x.dtype()), x, axis);
}

}  // namespace

Tensors upsample_nearest(const Tensors& operands, const Attributes& attributes) {
  return along_each_axis(operands[0], attributes, nearest);
}

Tensors upsample_linear(const Tensors& operands, const Attributes& attributes) {
  return along_each_axis(operands[0], attributes, [&](const Tensor& x, int64_t axis, Dim size) {
    return interpolated(x, axis, size, attributes.flag("align_corners"));
  });
}

Tensors adaptive_avg_pool(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const Ints& sizes = attributes.ints("size");
  // Where the windows tile the input, as in global pooling, one reduction does it all.
  Shape tiled = head(x.shape(), x.rank() - std::ssize(sizes));
  Ints within_windows;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const Dim old = x.size(i - std::ssize(sizes));
    if (!exact_quotient(old, sizes[i])) return along_each_axis(x, attributes, averaged);
    tiled = joined(tiled, {sizes[i], old / sizes[i]});
    within_windows.push_back(std::ssize(tiled) - 1);
  }
  return mean({reshape(x, tiled)}, {{"axes", within_windows}});
}

}  // namespace plait::internal::decompositions
