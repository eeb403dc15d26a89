#include "plait/trace/ops/cumulative.h"

#include <limits>

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Associative;
using internal::Call;
using internal::Tensors;

Tensors every_other(const Tensors& parts, int64_t start, int64_t stop) {
  Tensors result;
  for (const Tensor& x : parts) result.push_back(slice(x, -1, start, stop, 2));
  return result;
}

Tensor interleaved(const Tensor& even, const Tensor& odd) {
  const int64_t count = odd.size(-1);
  const Tensor pairs = flatten(stack({slice(even, -1, 0, count), odd}, -1), -2);
  return concat({pairs, slice(even, -1, count)}, -1);
}

// Halving keeps the work linear.
Tensors scan_by_halves(const Associative& combine, const Tensors& parts) {
  const int64_t size = parts[0].size(-1);
  if (size < 2) return parts;
  const Tensors lefts = every_other(parts, 0, size - 1);
  const Tensors odd = scan_by_halves(combine, combine(lefts, every_other(parts, 1, size)));
  Tensors before;
  for (const Tensor& x : odd) before.push_back(slice(x, -1, 0, (size - 1) / 2));
  const Tensors later = combine(before, every_other(parts, 2, size));
  Tensors result;
  for (size_t i = 0; i < parts.size(); ++i) {
    result.push_back(interleaved(concat({slice(parts[i], -1, 0, 1), later[i]}, -1), odd[i]));
  }
  return result;
}

// Each pass doubles how far back an element reaches, and keeps the shapes.
Tensors scan_by_doubling(const Associative& combine, Tensors parts) {
  const Dim size = parts[0].size(-1);
  const Tensor places = iota(size);
  for (int64_t reach = 1; reach < size.bounds().max; reach *= 2) {
    const Tensor sources = maximum(places - reach, 0);
    Tensors earlier;
    for (const Tensor& x : parts) earlier.push_back(take(x, -1, sources));
    const Tensors joined = combine(earlier, parts);
    const Tensor has_source = places >= reach;
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = where(has_source, joined[i], parts[i]);
  }
  return parts;
}

ValuesAndIndices running_extreme(const Call& call, const Tensor& x, int64_t axis, bool is_max) {
  axis = call.axis(axis, x);
  const auto combine = [&](const Tensors& earlier, const Tensors& later) -> Tensors {
    const Tensor wins = is_max ? later[0] >= earlier[0] : later[0] <= earlier[0];
    const Tensor is_later = logical_or(wins, not_equal(later[0], later[0]));
    return {where(is_later, later[0], earlier[0]), where(is_later, later[1], earlier[1])};
  };
  const Tensor lines = swap_axes(x, axis, -1);
  const Tensor places = broadcast_to(iota(lines.size(-1)), lines.shape());
  const Tensor found = internal::associative_scan(combine, {lines, places})[1];
  const Tensor indices = swap_axes(found, axis, -1);
  return {gather(x, axis, indices), indices};
}

}  // namespace

ValuesAndIndices cummax(const TensorArg& x, int64_t axis) {
  return running_extreme(Call("cummax", x), x, axis, true);
}

ValuesAndIndices cummin(const TensorArg& x, int64_t axis) {
  return running_extreme(Call("cummin", x), x, axis, false);
}

Tensor logcumsumexp(const TensorArg& x, int64_t axis) {
  const Call call("logcumsumexp", x);
  axis = call.axis(axis, x);
  const auto combine = [](const Tensors& earlier, const Tensors& later) -> Tensors {
    return {internal::log_add_exp(earlier[0], later[0])};
  };
  const Tensor lines =
      swap_axes(is_float(x.dtype()) ? internal::at_least_f32(x) : cast(x, f32), axis, -1);
  const Tensor sums = internal::associative_scan(combine, {lines})[0];
  return internal::back_to_half(swap_axes(sums, axis, -1), x.dtype());
}

namespace internal {

Tensors associative_scan(const Associative& combine, const Tensors& parts) {
  if (is_named(parts[0].size(-1))) return scan_by_doubling(combine, parts);
  return scan_by_halves(combine, parts);
}

Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  const Tensor is_less = a < b;
  const Tensor high = where(is_less, b, a);
  const Tensor low = where(is_less, a, b);
  const Tensor is_infinite = !is_finite(high);
  const Tensor has_no_gap = logical_and(low == high, is_infinite);
  const Tensor gap = where(has_no_gap, -std::numeric_limits<double>::infinity(), low - high);
  return high + log1p(exp(gap));
}

}  // namespace internal
}  // namespace plait
