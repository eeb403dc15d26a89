#include "plait/interop/onnx/ops/stretch.h"

#include "plait/interop/onnx/sized_values.h"

namespace plait::internal::onnx {
namespace {

// Where each position reads: top / bottom.
struct Sources {
  Tensor top;
  Dim bottom;
};

Sources sources_of(Dim old_size, const Stretch& stretch, const std::string& coordinates) {
  const auto& [size, from, to] = stretch;
  const Tensor positions = iota(size);
  if (coordinates == "asymmetric") return {positions * from, max(to, 1)};
  if (coordinates == "align_corners") return {positions * (old_size - 1), max(size - 1, 1)};
  const Tensor centers = (positions * 2 + 1) * from;
  const Dim bottom = 2 * max(to, 1);
  if (coordinates == "tf_half_pixel_for_nn") return {centers, bottom};
  if (coordinates == "half_pixel") return {centers - to, bottom};
  if (coordinates == "pytorch_half_pixel") return {(centers - to) * min(size - 1, 1), bottom};
  fail(coordinates, " needs fixed sizes, not ", to_string(old_size), " and ", to_string(size), ".");
}

Tensor read_at(const Tensor& x, int64_t axis, const Tensor& positions) {
  return take(x, axis, minimum(maximum(positions, 0), Dim(x.size(axis)) - 1));
}

}  // namespace

Stretch stretch_by(Dim old_size, double scale) {
  // A finer one is most likely a rounded decimal, whose product is meant to be rounded too.
  constexpr int64_t kFinestScale = 1024;
  const std::optional<Fraction> fraction = as_fraction(scale);
  if (!fraction || fraction->bottom > kFinestScale) {
    fail("the scale ", scale, " is rounded, so it needs a fixed size, not ", to_string(old_size),
         ".");
  }
  return {old_size * fraction->top / fraction->bottom, fraction->bottom, fraction->top};
}

Tensor stretched_nearest(const Tensor& x, int64_t axis, const Stretch& stretch,
                         const std::string& coordinates, std::string rounding) {
  if (rounding.empty()) rounding = stretch.to < stretch.from ? "ceil" : "floor";
  const std::optional<Dim> repeats = exact_quotient(stretch.to, stretch.from);
  if (repeats && coordinates == "asymmetric" && rounding == "floor") {
    return repeat_interleave(x, *repeats, axis);
  }
  const auto [top, bottom] = sources_of(x.size(axis), stretch, coordinates);
  const Dim lift = rounding == "floor"                ? Dim(0)
                   : rounding == "round_prefer_floor" ? bottom - 1
                   : rounding == "round_prefer_ceil"  ? bottom
                                                      : 2 * bottom - 1;
  return read_at(x, axis, floor_divide(top * 2 + lift, 2 * bottom));
}

Tensor stretched_linear(const Tensor& x, int64_t axis, const Stretch& stretch,
                        const std::string& coordinates) {
  const auto [top, bottom] = sources_of(x.size(axis), stretch, coordinates);
  const Tensor below = floor_divide(top, bottom);
  const Tensor past = along(as(remainder(top, bottom), x.dtype()) / bottom, axis, x.rank());
  const Tensor first = read_at(x, axis, below) * (1 - past);
  return first + read_at(x, axis, below + 1) * past;
}

}  // namespace plait::internal::onnx
