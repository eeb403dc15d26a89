// Ops that move elements.
#include <algorithm>

#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

constexpr int64_t kAnyWidth = std::numeric_limits<int64_t>::min();

Results convert_reshape(Operation& op) {
  const Tensor x = op.input(0);
  Shape shape = op.moved_sizes("shape", 1, 5);
  const bool zero_copies = !op.flag("allowzero");
  Shape given;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && zero_copies) shape[axis] = x.size(axis);
    given.push_back(shape[axis] == -1 ? 1 : shape[axis]);
  }
  check_graph_shape(given);
  return reshape(x, shape);
}

Results convert_flatten(Operation& op) {
  const Tensor x = op.input(0);
  const int64_t given = op.integer("axis", 1);
  const int64_t axis = given == x.rank() ? given : axis_in(given, x.rank());
  return reshape(x, {product(head(x.shape(), axis)), product(tail(x.shape(), x.rank() - axis))});
}

Results convert_squeeze(Operation& op) {
  const Tensor x = op.input(0);
  const bool names_axes = op.opset() < 13 ? op.has("axes") : op.has_input(1);
  return names_axes ? squeeze(x, axes_in(op.moved_ints("axes", 1, 13), x.rank())) : squeeze(x);
}

Results convert_unsqueeze(Operation& op) {
  const Tensor x = op.input(0);
  const Ints given = op.opset() < 13 ? op.ints("axes") : op.known_ints(1);
  Ints axes = axes_in(given, x.rank() + std::ssize(given));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape = inserted(shape, axis, 1);
  return reshape(x, shape);
}

Results convert_transpose(Operation& op) {
  const Tensor x = op.input(0);
  Ints reversed = range(x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, op.ints("perm", reversed));
}

Results convert_expand(Operation& op) {
  const Tensor x = op.input(0);
  const Shape given = op.known_sizes(1);
  check_graph_shape(given);
  const std::optional<Shape> shape = broadcast_shapes(x.shape(), given);
  if (!shape) fail(to_string(x.type()), " does not broadcast with ", bracketed(given), ".");
  return broadcast_to(x, *shape);
}

Results convert_tile(Operation& op) {
  const Tensor x = op.input(0);
  const Ints counts = checked_sizes(op.known_sizes(1), "repeats", x.rank(), 0);
  check_graph_shape(joined(counts, x.shape()));
  return tile(x, counts);
}

Results convert_concat(Operation& op) {
  const Tensors parts = as_tensors(op.values_from(0));
  check_one_type(parts);
  return concat(parts, op.opset() < 4 ? op.integer("axis", 1) : op.integer("axis"));
}

Results convert_split(Operation& op) {
  const Tensor x = op.input(0);
  const int64_t axis = axis_in(op.integer("axis", 0), x.rank());
  const auto count = static_cast<int64_t>(op.output_count());
  if (count == 0) fail("it has no outputs.");
  if (op.integer("num_outputs", count) != count) fail("num_outputs is not the number of outputs.");
  Ints sizes = op.moved_sizes("split", 1, 13);
  if (sizes.empty()) {
    const Dim size = x.size(axis);
    if (op.opset() < 18 && !exact_quotient(size, count)) {
      fail("axis ", axis, " of ", to_string(x.type()), " has no ", count, " equal parts.");
    }
    for (Dim left = size; std::ssize(sizes) < count; left = left - sizes.back()) {
      const bool is_last = std::ssize(sizes) == count - 1;
      sizes.push_back(is_last ? left : min(divided_up(size, count), left));
    }
  }
  return split(x, checked_sizes(sizes, "split", count, 0), axis);
}

Tensor slice_axis(const Tensor& x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail("a step is 0.");
  if (step > 0) return slice(x, axis, start, end, step);
  const Dim size = x.size(axis);
  const int64_t most = size.bounds().max;
  if (most == 0) return x;
  // As a position in the flipped axis, where `slice` clips what is beyond the end.
  const auto flipped = [&](Dim bound) {
    if (!bound.is_named()) bound = std::clamp(bound.code(), -most - 1, most);
    return bound < 0 ? -1 - bound : max(size - 1 - bound, 0);
  };
  const Dim first = min(flipped(start), max(size - 1, 0));
  return slice(flip(x, axis), axis, first, flipped(end), -std::max(step, -most));
}

Results convert_slice(Operation& op) {
  Tensor x = op.input(0);
  const bool is_old = op.opset() < 10;
  const Ints starts = is_old ? op.ints("starts") : op.known_sizes(1);
  const Ints ends = is_old ? op.ints("ends") : op.known_sizes(2);
  const Ints named = op.moved_ints("axes", 3, 10);
  const Ints axes = axes_in(named.empty() ? range(std::ssize(starts)) : named, x.rank());
  const Ints steps = op.has_input(4) ? op.known_ints(4) : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("the starts, ends, axes and steps differ in number.");
  }
  for (size_t i = 0; i < axes.size(); ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

// Pads with elements of `x` itself.
Tensor extended(const Tensor& x, int64_t axis, Dim low, Dim high, const std::string& mode) {
  const Dim size = x.size(axis);
  const Tensor positions = iota(low + size + high) - low;
  if (mode == "wrap") return take(x, axis, remainder(positions, size));
  if (mode == "edge") return take(x, axis, clamp(positions, 0, size - 1));
  const Dim period = max(2 * (size - 1), 1);
  const Tensor phase = remainder(positions, period);
  return take(x, axis, minimum(phase, period - phase));
}

Tensor padded_with_value(Operation& op, const Tensor& x, const Ints& low, const Ints& high) {
  if (op.opset() < 11) return as(pad_or_crop(x, low, high, op.real("value", 0)), x.dtype());
  if (!op.has_input(2)) return pad_or_crop(x, low, high);
  const Tensor value = as_scalar(op.input(2));
  check_one_type({x, value});
  if (op.known_values().is_known(value)) return pad_or_crop(x, low, high, op.known_scalar(2));
  const Tensor is_inside = pad_or_crop(ones(x.shape(), boolean), low, high, false);
  return where(is_inside, pad_or_crop(x, low, high), value);
}

Results convert_pad(Operation& op) {
  Tensor x = op.input(0);
  const Ints axes = op.has_input(3) ? axes_in(op.known_ints(3), x.rank()) : range(x.rank());
  const Ints pads =
      checked_sizes(op.moved_sizes("pads", 1, 11), "pads", 2 * std::ssize(axes), kAnyWidth);
  Ints low(x.rank(), 0);
  Ints high(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    low[axes[i]] = pads[i];
    high[axes[i]] = pads[axes.size() + i];
  }
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return padded_with_value(op, x, low, high);

  op.ignore("value");
  op.ignore_input(2);
  // What is removed is not there to be repeated.
  for (const int64_t axis : axes) {
    Ints cut_low(x.rank(), 0);
    Ints cut_high(x.rank(), 0);
    cut_low[axis] = min(Dim(low[axis]), 0);
    cut_high[axis] = min(Dim(high[axis]), 0);
    x = pad_or_crop(x, cut_low, cut_high);
    if (surely_at_most(low[axis], 0) && surely_at_most(high[axis], 0)) continue;
    x = extended(x, axis, max(Dim(low[axis]), 0), max(Dim(high[axis]), 0), mode);
  }
  return x;
}

Results convert_center_crop_pad(Operation& op) {
  const Tensor x = op.input(0);
  const Ints axes = axes_in(op.ints("axes", range(x.rank())), x.rank());
  const Ints sizes = checked_sizes(op.known_sizes(1), "the shape", std::ssize(axes), 0);
  Ints low(x.rank(), 0);
  Ints high(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = Dim(sizes[i]) - x.size(axes[i]);
    low[axes[i]] = truncated_quotient(growth, 2);
    high[axes[i]] = growth - low[axes[i]];
  }
  return pad_or_crop(x, low, high);
}

// From [N, channel axes..., H, W] to [N, C, H, block, W, block].
Ints order_of_blocks(Operation& op) {
  return op.choice("mode", {"DCR", "CRD"}) == "DCR" ? Ints{0, 3, 4, 1, 5, 2}
                                                    : Ints{0, 1, 4, 2, 5, 3};
}

Results convert_depth_to_space(Operation& op) {
  const Tensor x = op.input(0);
  check_rank(x, 4, 4);
  const int64_t block = checked_number(op.integer("blocksize"), "blocksize", 1);
  const int64_t channels = Dim(x.size(1)) / (block * block);
  const Ints order = order_of_blocks(op);
  const Shape blocks = {x.size(0), channels, x.size(2), block, x.size(3), block};
  const Tensor moved = transpose(reshape(x, picked(blocks, inverse_permutation(order))), order);
  return reshape(moved, {x.size(0), channels, Dim(x.size(2)) * block, Dim(x.size(3)) * block});
}

Results convert_space_to_depth(Operation& op) {
  const Tensor x = op.input(0);
  check_rank(x, 4, 4);
  const int64_t block = checked_number(op.integer("blocksize"), "blocksize", 1);
  const int64_t height = Dim(x.size(2)) / block;
  const int64_t width = Dim(x.size(3)) / block;
  const Tensor blocks = reshape(x, {x.size(0), x.size(1), height, block, width, block});
  return reshape(transpose(blocks, inverse_permutation(order_of_blocks(op))),
                 {x.size(0), Dim(x.size(1)) * block * block, height, width});
}

Results convert_trilu(Operation& op) {
  const Tensor x = op.input(0);
  check_rank(x, 2);
  const Tensor k = op.has_input(1) ? as_scalar(op.input(1)) : zeros({}, i64);
  const Tensor rows = unsqueeze(iota(x.size(-2)), 1);
  const Tensor diagonals = iota(x.size(-1)) - rows;
  const Tensor keeps = op.flag("upper", true) ? diagonals >= k : diagonals <= k;
  return x.dtype() == boolean ? logical_and(keeps, x) : where(keeps, x, 0);
}

}  // namespace

Converters shape_converters() {
  return {
      {"CenterCropPad", 18, convert_center_crop_pad},
      {"Concat", 1, convert_concat},
      {"DepthToSpace", 1, convert_depth_to_space},
      {"Expand", 8, convert_expand},
      {"Flatten", 1, convert_flatten},
      {"Identity", 1, [](Operation& op) -> Results { return op.value(0); }},
      {"Pad", 2, convert_pad},
      {"Reshape", 1, convert_reshape},
      {"Slice", 1, convert_slice},
      {"SpaceToDepth", 1, convert_space_to_depth},
      {"Split", 2, convert_split},
      {"Squeeze", 1, convert_squeeze},
      {"Tile", 6, convert_tile},
      {"Transpose", 1, convert_transpose},
      {"Trilu", 14, convert_trilu},
      {"Unsqueeze", 1, convert_unsqueeze},
  };
}

}  // namespace plait::internal::onnx
