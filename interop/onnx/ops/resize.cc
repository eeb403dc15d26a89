// Resize works on one axis at a time, with a table of what each position reads.
#include <algorithm>
#include <cmath>

#include "plait/graph/core/element.h"
#include "plait/interop/onnx/ops/steps.h"
#include "plait/interop/onnx/ops/stretch.h"

namespace plait::internal::onnx {
namespace {

constexpr double kTapsForAUnit = 16;
constexpr double kLargestSize = 1 << 30;

struct Method {
  std::string mode;
  std::string coordinates = "asymmetric";
  // Before opset 11 there is no choice: it is floor when growing, and ceil when shrinking.
  std::string rounding = {};
  double cubic_a = 0;
  bool excludes_outside = false;
  bool antialiases = false;
  double outside_value = 0;
};

struct ResizedAxis {
  int64_t axis;
  Dim given;
  double old_size = static_cast<double>(given.code());
  double size = 0;
  // The scale is their ratio. Kept apart, they give exact positions where they are whole numbers.
  double scale_from = 1;
  double scale_to = 1;
  double crop_start = 0;
  double crop_end = 1;
  // If the old size or the new one is named, this stands for both, and for the scale.
  std::optional<Stretch> stretch = std::nullopt;

  double scale() const { return scale_to / scale_from; }
};

Method read_method(Operation& op) {
  if (op.opset() < 11) return {.mode = op.choice("mode", {"nearest", "linear"})};
  return {op.choice("mode", {"nearest", "linear", "cubic"}),
          op.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          op.real("cubic_coeff_a", -0.75F),
          op.flag("exclude_outside"),
          op.flag("antialias"),
          op.real("extrapolation_value", 0)};
}

double source_of(double position, const ResizedAxis& axis, const std::string& coordinates) {
  const auto unscaled = [&](double x) { return x * axis.scale_from / axis.scale_to; };
  const double last = axis.old_size - 1;
  if (coordinates == "asymmetric") return unscaled(position);
  if (coordinates == "tf_half_pixel_for_nn") return unscaled(position + 0.5);
  if (coordinates == "align_corners") return axis.size > 1 ? position * last / (axis.size - 1) : 0;
  if (coordinates == "tf_crop_and_resize") {
    const double extent = (axis.crop_end - axis.crop_start) * last;
    return axis.crop_start * last +
           (axis.size > 1 ? position * extent / (axis.size - 1) : extent / 2);
  }
  if (coordinates == "pytorch_half_pixel" && axis.size == 1) return 0;
  const double offset =
      coordinates == "half_pixel_symmetric" ? (axis.old_size - unscaled(axis.size)) / 2 : 0;
  return offset + unscaled(position + 0.5) - 0.5;
}

double nearest_to(double source, const ResizedAxis& axis, const std::string& rounding) {
  // A scale such as 1.1 is off by a rounding in f32, which must not move a position to its
  // neighbour.
  if (axis.scale_from == 1) source = convert(source, f32).to_double();
  if (rounding == "round_prefer_floor") return std::ceil(source - 0.5);
  if (rounding == "round_prefer_ceil") return std::floor(source + 0.5);
  const bool rounds_up = rounding.empty() ? axis.scale() < 1 : rounding == "ceil";
  return rounds_up ? std::ceil(source) : std::floor(source);
}

double filter_weight(double distance, const Method& method) {
  const double d = std::abs(distance);
  if (method.mode == "linear") return std::max(1 - d, 0.0);
  const double a = method.cubic_a;
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

int64_t inside(double position, const ResizedAxis& axis) {
  return static_cast<int64_t>(std::clamp(position, 0.0, axis.old_size - 1));
}

Tensor nearest(const Tensor& x, const ResizedAxis& axis, const Method& method,
               const Reals& sources) {
  const int64_t repeats = std::ssize(sources) / x.size(axis.axis);
  bool only_repeats = repeats * x.size(axis.axis) == std::ssize(sources);
  Ints indices;
  for (const double source : sources) {
    indices.push_back(inside(nearest_to(source, axis, method.rounding), axis));
    only_repeats = only_repeats && indices.back() == (std::ssize(indices) - 1) / repeats;
  }
  return only_repeats ? repeat_interleave(x, repeats, axis.axis)
                      : take(x, axis.axis, constant_of(indices));
}

Tensor filtered(const Operation& op, const Tensor& x, const ResizedAxis& axis, const Method& method,
                const Reals& sources) {
  const double squeeze = method.antialiases ? std::min(axis.scale(), 1.0) : 1;
  const double reach = std::ceil((method.mode == "linear" ? 1 : 2) / squeeze);
  op.budget().spend(float_to_integer(2 * reach * axis.size / kTapsForAUnit, i64));
  const auto taps = static_cast<int64_t>(2 * reach);
  Ints indices;
  Reals weights;
  for (const double source : sources) {
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(source) - reach + 1 + static_cast<double>(tap);
      const bool is_excluded =
          method.excludes_outside && (position < 0 || position >= axis.old_size);
      indices.push_back(inside(position, axis));
      total += weights.emplace_back(
          is_excluded ? 0 : filter_weight((position - source) * squeeze, method));
    }
    for (auto weight = weights.end() - taps; total != 0 && weight != weights.end(); ++weight) {
      *weight /= total;
    }
  }
  const Shape table = {std::ssize(sources), taps};
  const Tensor read = take(x, axis.axis, reshape(constant_of(indices), table));
  const Shape spread = joined(table, Ints(x.rank() - 1 - axis.axis, 1));
  return sum(read * reshape(constant_of(weights, x.dtype()), spread), axis.axis + 1);
}

Tensor resize_axis(const Operation& op, const Tensor& x, const ResizedAxis& axis,
                   const Method& method) {
  const bool keeps_size = axis.stretch ? axis.stretch->from.code() == axis.stretch->to.code()
                                       : axis.size == axis.old_size && axis.scale() == 1;
  if (keeps_size && axis.crop_start == 0 && axis.crop_end == 1 &&
      method.coordinates != "tf_half_pixel_for_nn") {
    return x;
  }
  if (axis.stretch) {
    if (method.mode == "nearest") {
      return stretched_nearest(x, axis.axis, *axis.stretch, method.coordinates, method.rounding);
    }
    if (method.mode == "cubic" || method.antialiases) {
      fail("a cubic or antialiased filter needs fixed sizes, not ", to_string(axis.given), " and ",
           to_string(axis.stretch->size), ".");
    }
    return stretched_linear(x, axis.axis, *axis.stretch, method.coordinates);
  }
  if (axis.size == 0) return slice(x, axis.axis, 0, 0);
  if (axis.old_size == 0) fail("axis ", axis.axis, " of ", to_string(x.type()), " is empty.");
  op.budget().spend(static_cast<int64_t>(axis.size / kTapsForAUnit));
  Reals sources;
  Reals is_outside;
  for (int64_t i = 0; i < static_cast<int64_t>(axis.size); ++i) {
    sources.push_back(source_of(static_cast<double>(i), axis, method.coordinates));
    if (!std::isfinite(sources.back())) fail("the region or the scale is not finite.");
    is_outside.push_back(sources.back() < 0 || sources.back() > axis.old_size - 1 ? 1 : 0);
  }
  Tensor y = method.mode == "nearest" ? nearest(x, axis, method, sources)
                                      : filtered(op, x, axis, method, sources);
  if (method.coordinates != "tf_crop_and_resize") return y;
  return where(along(constant_of(is_outside, boolean), axis.axis, x.rank()),
               convert(method.outside_value, x.dtype()), y);
}

void set_scales(const Reals& scales, std::vector<ResizedAxis>& axes) {
  if (scales.size() != axes.size()) fail("it needs ", axes.size(), " scales or sizes.");
  for (size_t i = 0; i < axes.size(); ++i) {
    if (std::isnan(scales[i]) || scales[i] <= 0) fail("a scale is ", scales[i], ".");
    if (axes[i].given.is_named()) {
      axes[i].stretch = stretch_by(axes[i].given, scales[i]);
      continue;
    }
    axes[i].scale_to = scales[i];
    // In f32, so that 10 elements at a scale of 0.7 give 7.
    axes[i].size = std::floor(convert(axes[i].old_size * scales[i], f32).to_double());
    if (scales[i] == 1) axes[i].size = axes[i].old_size;
    if (scales[i] > kLargestSize || axes[i].size > kLargestSize) fail("a scale is too large.");
  }
}

void set_sizes(const Ints& sizes, const std::string& policy, std::vector<ResizedAxis>& axes) {
  checked_sizes(sizes, "sizes", std::ssize(axes), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (policy != "stretch") {
      for (const int64_t size : {axes[i].given.code(), sizes[i]}) {
        fixed_size(size, "a size whose aspect ratio is kept");
      }
    }
    if (axes[i].given.is_named() || is_named(sizes[i])) {
      axes[i].stretch = Stretch{sizes[i], axes[i].given, sizes[i]};
      continue;
    }
    axes[i].size = axes[i].scale_to = static_cast<double>(sizes[i]);
    axes[i].scale_from = axes[i].old_size;
  }
  if (policy == "stretch" || axes.empty()) return;
  const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
  const ResizedAxis& leader = policy == "not_larger" ? least : most;
  for (ResizedAxis& axis : axes) {
    axis.scale_from = leader.scale_from;
    axis.scale_to = leader.scale_to;
    axis.size = std::floor(axis.old_size * axis.scale_to / axis.scale_from + 0.5);
    if (std::isnan(axis.size) || axis.size > kLargestSize) fail("no size keeps the aspect ratio.");
  }
}

void read_targets(Operation& op, const Method& method, std::vector<ResizedAxis>& axes) {
  const auto is_given = [&](size_t index) {
    return op.has_input(index) && op.input(index).type().num_elements() > 0;
  };
  const std::string policy =
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (is_given(2) == is_given(3)) fail("it needs either scales or sizes.");
  if (is_given(2)) {
    set_scales(op.known_reals(2), axes);
  } else {
    set_sizes(op.known_sizes(3), policy, axes);
  }
  op.ignore_input(1);
  if (method.coordinates != "tf_crop_and_resize") return;
  // ONNX's text and its reference differ on the size of the result.
  if (is_given(2)) refuse("tf_crop_and_resize is supported with sizes, but not with scales.");
  const Reals region = op.known_reals(1);
  if (region.size() != 2 * axes.size()) fail("the region needs ", 2 * axes.size(), " numbers.");
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].crop_start = region[i];
    axes[i].crop_end = region[axes.size() + i];
  }
}

Results convert_resize(Operation& op) {
  const Method method = read_method(op);
  Tensor x = method.mode == "nearest" ? op.input(0) : wide(op.floats(0));
  std::vector<ResizedAxis> axes;
  for (const int64_t axis : axes_in(op.ints("axes", range(x.rank())), x.rank())) {
    axes.push_back({axis, x.size(axis)});
  }
  if (op.opset() < 11) {
    set_scales(op.opset() < 9 ? op.reals("scales") : op.known_reals(1), axes);
  } else {
    read_targets(op, method, axes);
  }
  for (const ResizedAxis& axis : axes) x = resize_axis(op, x, axis, method);
  return as(x, op.input(0).dtype());
}

}  // namespace

Converters resize_converters() {
  return {{"Resize", 10, convert_resize}, {"Upsample", 7, convert_resize}};
}

}  // namespace plait::internal::onnx
