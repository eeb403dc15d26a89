#include "plait/trace/ops/grid_sample.h"

#include <optional>
#include <utility>
#include <vector>

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

// The parameter of Keys's cubic.
constexpr double kSharpness = -0.75;

// For distances up to 1, and from 1 to 2.
Tensor near_cubic(const Tensor& x) { return (x * (kSharpness + 2) - (kSharpness + 3)) * x * x + 1; }
Tensor far_cubic(const Tensor& x) { return (((x - 5) * x + 8) * x - 4) * kSharpness; }

// One element that each point reads.
struct Tap {
  Tensor offset;  // 0 where it is not inside
  Tensor is_inside;
  Tensor weight;
};

class Axis {
 public:
  Axis(Dim size, DType dtype, const GridSampleOptions& options)
      : size_(zeros({}, dtype) + size),
        span_(options.align_corners ? size_ - 1 : size_),
        low_(options.align_corners ? 0 : -0.5),
        options_(options) {}

  std::vector<Tap> taps(const Tensor& coordinates) const {
    const Tensor scale = span_ / 2;
    const Tensor places = (coordinates + 1) * scale + low_;
    if (options_.interpolation == Interpolation::nearest) {
      return {tap(round(brought_inside(places)), ones({}, places.dtype()))};
    }
    const bool is_cubic = options_.interpolation == Interpolation::cubic;
    const Tensor centre = is_cubic ? places : brought_inside(places);
    const Tensor before = floor(centre);
    const Tensor share = centre - before;
    const Tensor rest = 1 - share;
    if (!is_cubic) return {tap(before, rest), tap(before + 1, share)};
    std::vector<Tap> all;
    int step = -1;
    for (const Tensor& weight :
         {far_cubic(share + 1), near_cubic(share), near_cubic(rest), far_cubic(2 - share)}) {
      all.push_back(tap(brought_inside(before + step++), weight));
    }
    return all;
  }

 private:
  // At the border, places have no slope.
  Tensor brought_inside(Tensor places) const {
    if (options_.outside == Outside::zeros) return places;
    if (options_.outside == Outside::reflection) {
      const Tensor period = maximum(span_, 1) * 2;
      const Tensor gap = places - low_;
      const Tensor is_before = gap < 0;
      const Tensor phase = remainder(where(is_before, -gap, gap), period);
      const Tensor goes_forth = phase < span_;
      places = where(goes_forth, phase, period - phase) + low_;
    }
    const Tensor last = size_ - 1;
    const Tensor bounded = where(places >= last, last, places);
    return where(places <= 0, 0, bounded);
  }

  Tap tap(const Tensor& place, const Tensor& weight) const {
    const Tensor is_not_before = place >= 0;
    const Tensor is_inside = logical_and(is_not_before, place < size_);
    return {cast(where(is_inside, place, 0), i64), is_inside, weight};
  }

  Tensor size_;
  Tensor span_;
  double low_;
  GridSampleOptions options_;
};

// Each of `outer` with each of `inner`, which lie along an axis of `size`.
std::vector<Tap> corners(const std::vector<Tap>& outer, const std::vector<Tap>& inner, Dim size) {
  if (outer.empty()) return inner;
  std::vector<Tap> all;
  for (const Tap& a : outer) {
    const Tensor start = a.offset * size;
    for (const Tap& b : inner) {
      all.push_back({start + b.offset, logical_and(a.is_inside, b.is_inside), a.weight * b.weight});
    }
  }
  return all;
}

}  // namespace

Tensor grid_sample(const TensorArg& x, const Tensor& grid, const GridSampleOptions& options) {
  const internal::Call call("grid_sample", x);
  const TensorType& type = call.type_of(grid);
  const int64_t axes = x.rank() - 2;
  if (!is_float(x.dtype()) || !is_float(type.dtype) || axes < 1 || axes > 3 || type.rank() < 3 ||
      type.shape.back() != axes || type.shape[0] != x.type().shape[0]) {
    call.fail(
        "it takes floats [N, C, sizes...] with one to three sizes, and [N, points..., sizes' "
        "count], not ",
        to_string(x.type()), " and ", to_string(type), ".");
  }
  if (internal::product(internal::tail(x.shape(), axes)) == 0) {
    call.fail(to_string(x.type()), " has nothing to read.");
  }
  const Shape shape = internal::joined(internal::head(x.shape(), 2),
                                       Shape(type.shape.begin() + 1, type.shape.end() - 1));
  const DType dtype = promote_types(x.dtype(), type.dtype);
  const Tensor points = unsqueeze(flatten(internal::at_least_f32(grid), 1, -2), 1);
  std::vector<Tap> taps;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Dim size = x.size(2 + axis);
    const Axis along(size, points.dtype(), options);
    taps = corners(taps, along.taps(select(points, -1, axes - 1 - axis)), size);
  }
  const Tensor flat = flatten(internal::at_least_f32(x), 2);
  std::optional<Tensor> total;
  for (const Tap& tap : taps) {
    const Tensor term = where(tap.is_inside, gather(flat, 2, tap.offset), 0) * tap.weight;
    total = total ? *total + term : term;
  }
  return internal::back_to_half(reshape(total.value(), shape), dtype);
}

}  // namespace plait
