// Sampling at positions that the run decides. A grid's coordinates go from -1 to 1, last axis
// first.
#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

Results convert_affine_grid(Operation& op) {
  const Tensor theta = wide(op.floats(0));
  check_rank(theta, 3, 3);
  const int64_t rank = fixed_size(theta.size(1), "the number of axes");
  if (rank != 2 && rank != 3) fail("theta is ", to_string(theta.type()), ", not for 2 or 3 axes.");
  const Ints size = checked_sizes(op.known_sizes(1), "the size", rank + 2, 1);
  check_has_shape(theta, {size[0], rank, rank + 1}, "theta");
  const Shape spatial = tail(size, rank);
  const int64_t gap = op.flag("align_corners") ? 1 : 0;
  Tensors columns;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Dim count = spatial[axis];
    const Tensor centered = iota(count, theta.dtype()) * 2 - (count - 1);
    const Tensor scaled = centered / max(count - gap, 1);
    columns.push_back(broadcast_to(along(scaled, axis, rank), spatial));
  }
  columns.push_back(ones(spatial, theta.dtype()));
  const Tensor points = reshape(stack(columns, -1), {-1, rank + 1});
  return as(reshape(matmul(points, swap_axes(theta, 1, 2)), joined({size[0]}, spatial, {rank})),
            op.input(0).dtype());
}

struct Sampling {
  std::string mode;
  std::string padding;
  bool aligns_corners;
};

// One of the elements that a sample reads along an axis.
struct Tap {
  Tensor index;
  Tensor weight;
  Tensor is_read;
};

// Where the padding takes a position that is outside.
Tensor brought_inside(const Tensor& position, int64_t size, const Sampling& sampling) {
  if (sampling.padding == "zeros") return position;
  if (sampling.padding == "border" || size == 1) return clamp(position, 0, size - 1);
  const double margin = sampling.aligns_corners ? 0 : 0.5;
  const double period = 2 * (static_cast<double>(size - 1) + 2 * margin);
  const Tensor phase = remainder(position + margin, period);
  return clamp(minimum(phase, period - phase) - margin, 0, size - 1);
}

std::vector<Tap> taps_along(const Tensor& coordinate, int64_t size, const Sampling& sampling) {
  constexpr double kCubicA = -0.75;
  const bool is_cubic = sampling.mode.ends_with("cubic");
  Tensor position = sampling.aligns_corners ? (coordinate + 1) / 2 * (size - 1)
                                            : ((coordinate + 1) * size - 1) / 2;
  if (!is_cubic) position = brought_inside(position, size, sampling);
  std::vector<Tap> taps;
  const auto add_tap = [&](const Tensor& at, const Tensor& weight) {
    const Tensor moved = brought_inside(at, size, sampling);
    const Tensor index = clamp(as(moved, i64), 0, size - 1);
    taps.push_back({index, weight, index == moved});
  };
  if (sampling.mode == "nearest") {
    add_tap(round(position), ones_like(position));
    return taps;
  }
  const Tensor below = floor(position);
  const Tensor past = position - below;
  for (int offset = is_cubic ? -1 : 0; offset <= (is_cubic ? 2 : 1); ++offset) {
    const Tensor d = offset > 0 ? offset - past : past - offset;
    const Tensor weight = !is_cubic ? 1 - d
                          : offset == 0 || offset == 1
                              ? (d * (kCubicA + 2) - (kCubicA + 3)) * d * d + 1
                              : (((d - 5) * d + 8) * d - 4) * kCubicA;
    add_tap(below + offset, weight);
  }
  return taps;
}

Results convert_grid_sample(Operation& op) {
  const Tensor x = wide(op.floats(0));
  const Tensor grid = wide(op.floats(1));
  check_rank(x, 3, 5);
  check_rank(grid, x.rank(), x.rank());
  const int64_t rank = x.rank() - 2;
  for (const int64_t size : tail(x.shape(), rank)) fixed_size(size, "the size of the image");
  const Shape samples = picked(grid.shape(), range(1, rank + 1));
  check_has_shape(grid, joined({x.size(0)}, samples, {rank}), "the grid");
  const Sampling sampling = {op.opset() < 20 ? op.choice("mode", {"bilinear", "nearest", "bicubic"})
                                             : op.choice("mode", {"linear", "nearest", "cubic"}),
                             op.choice("padding_mode", {"zeros", "border", "reflection"}),
                             op.flag("align_corners")};

  const Tensor points = reshape(grid, {x.size(0), 1, product(samples), rank});
  std::vector<Tap> taps = taps_along(select(points, -1, rank - 1), x.size(2), sampling);
  for (int64_t axis = 1; axis < rank; ++axis) {
    const int64_t size = x.size(2 + axis);
    std::vector<Tap> combined;
    for (const Tap& inner : taps_along(select(points, -1, rank - 1 - axis), size, sampling)) {
      for (const Tap& outer : taps) {
        combined.push_back({outer.index * size + inner.index, outer.weight * inner.weight,
                            logical_and(outer.is_read, inner.is_read)});
      }
    }
    taps = std::move(combined);
  }
  const Tensor pixels = flatten(x, 2);
  Tensor total = zeros({}, x.dtype());
  for (const Tap& tap : taps) {
    total = total + where(tap.is_read, gather(pixels, 2, tap.index), 0) * tap.weight;
  }
  return as(reshape(total, joined(head(x.shape(), 2), samples)), op.input(0).dtype());
}

}  // namespace

Converters sampling_converters() {
  return {{"AffineGrid", 20, convert_affine_grid}, {"GridSample", 16, convert_grid_sample}};
}

}  // namespace plait::internal::onnx
