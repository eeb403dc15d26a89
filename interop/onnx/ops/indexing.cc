// Gathers and scatters. An index out of range is an error of the run.
#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

Results convert_gather(Operation& op) {
  const Tensor x = op.input(0);
  const int64_t axis = axis_in(op.integer("axis", 0), x.rank());
  const Dim size = x.size(axis);
  const Tensor indices = from_start(op, op.input(1), size);
  if (indices.rank() == 0 && op.known_values().find(op.input(1))) {
    const int64_t index = op.known_int(1);
    if (index >= -size.bounds().max && index < size.bounds().max) return select(x, axis, index);
  }
  return take(x, axis, indices);
}

// How much smaller than `x` the indices are along the other axes, as negative widths. Where they
// have size 1, they do not broadcast as Plait's would.
Ints shortfall(const Tensor& x, int64_t axis, const Tensor& indices) {
  check_rank(indices, x.rank(), x.rank());
  Ints widths(x.rank(), 0);
  for (const int64_t other : without(range(x.rank()), {axis})) {
    widths[other] = Dim(indices.size(other)) - x.size(other);
    if (Dim(indices.size(other)) <= x.size(other)) continue;
    fail("the indices ", to_string(indices.type()), " are larger than ", to_string(x.type()),
         " along axis ", other, ".");
  }
  return widths;
}

Results convert_gather_elements(Operation& op) {
  const Tensor x = op.input(0);
  const int64_t axis = axis_in(op.integer("axis", 0), x.rank());
  const Tensor indices = from_start(op, op.input(1), x.size(axis));
  return gather(pad_or_crop(x, Ints(x.rank(), 0), shortfall(x, axis, indices)), axis, indices);
}

// From tuples along the last axis of `indices` to positions in the flattened `sizes`.
Tensor flat_positions(const Operation& op, const Tensor& indices, const Shape& sizes) {
  Tensor positions = zeros(head(indices.shape(), indices.rank() - 1), i64);
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const Tensor index = from_start(op, select(indices, -1, i), sizes[i]);
    const Tensor checked = record(Op::check_index, {index}, {{"size", sizes[i]}});
    positions = i == 0 ? checked : positions * sizes[i] + checked;
  }
  return positions;
}

// A shape as batch axes, the axes that a tuple indexes, and those of a slice.
struct IndexedShape {
  IndexedShape(const Tensor& x, const Tensor& indices, int64_t batch_rank) {
    check_rank(indices, batch_rank + 1);
    const int64_t depth = fixed_size(indices.size(-1), "the length of an index");
    check_rank(x, batch_rank + depth);
    batch = head(x.shape(), batch_rank);
    indexed = picked(x.shape(), range(batch_rank, batch_rank + depth));
    slice = tail(x.shape(), x.rank() - batch_rank - depth);
    tuples = picked(indices.shape(), range(batch_rank, indices.rank() - 1));
    if (head(indices.shape(), batch_rank) != batch) {
      fail(to_string(x.type()), " and its indices ", to_string(indices.type()),
           " differ in their batch axes.");
    }
  }

  Shape batch;
  Shape indexed;
  Shape slice;
  Shape tuples;  // the other axes of the indices
};

Results convert_gather_nd(Operation& op) {
  const Tensor x = op.input(0);
  const IndexedShape shape(x, op.input(1),
                           checked_number(op.integer("batch_dims", 0), "batch_dims", 0));
  const int64_t batch = product(shape.batch);
  const Tensor positions = flat_positions(op, op.input(1), shape.indexed);
  const Tensor rows = reshape(x, {batch, product(shape.indexed), product(shape.slice)});
  return reshape(gather(rows, 1, reshape(positions, {batch, product(shape.tuples), 1})),
                 joined(shape.batch, shape.tuples, shape.slice));
}

// Sorting puts the updates of a place side by side. Each round then doubles the span that an
// update has combined, so the last of them has all.
Tensor scatter_combined(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& updates,
                        Tensor (*combine)(const Operand&, const Operand&)) {
  const auto [targets, order] = sort(indices, {.axis = axis});
  const int64_t count = fixed_size(indices.size(axis), "the number of updates to combine");
  const Tensor places = along(iota(count), axis, x.rank());
  Tensor totals = gather(wide(updates), axis, order);
  for (int64_t span = 1; span < count; span *= 2) {
    const Tensor is_same = targets == roll(targets, span, axis);
    const Tensor combined = combine(totals, roll(totals, span, axis));
    totals = where(logical_and(is_same, places >= span), combined, totals);
  }
  return scatter(x, axis, targets, as(combine(gather(x, axis, targets), totals), x.dtype()));
}

Tensor scatter_as_set(Operation& op, const Tensor& x, int64_t axis, const Tensor& indices,
                      const Tensor& updates) {
  check_one_type({x, updates});
  const std::string how = op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (updates.type().num_elements() == 0) return x;
  if (how == "none") return scatter(x, axis, indices, updates);
  if (how == "add") return scatter_add(x, axis, indices, updates);
  if (how != "mean") {
    return scatter_combined(x, axis, indices, updates,
                            how == "mul"   ? multiply
                            : how == "max" ? maximum
                                           : minimum);
  }
  // The mean of what a type holds fits in it, but the sum may not.
  const DType dtype = is_float(x.dtype()) ? f64 : i64;
  const Tensor start = as(x, dtype);
  const Tensor counts = scatter_add(ones(x.shape(), i64), axis, indices, ones({}, i64));
  const Tensor totals = scatter_add(start, axis, indices, as(updates, dtype));
  return as(is_float(dtype) ? totals / counts : floor_divide(totals, counts), x.dtype());
}

Results convert_scatter_elements(Operation& op) {
  const Tensor x = op.input(0);
  const int64_t axis = axis_in(op.integer("axis", 0), x.rank());
  const Tensor indices = from_start(op, op.input(1), x.size(axis));
  check_has_shape(op.input(2), indices.shape(), "the updates");
  const Ints none(x.rank(), 0);
  Ints widths = shortfall(x, axis, indices);
  const Tensor part = scatter_as_set(op, pad_or_crop(x, none, widths), axis, indices, op.input(2));
  if (widths == none) return part;
  for (int64_t& width : widths) width = -Dim(width);
  const Tensor is_in_part = pad_or_crop(ones(part.shape(), boolean), none, widths, false);
  return where(is_in_part, pad_or_crop(part, none, widths), x);
}

Results convert_scatter_nd(Operation& op) {
  const Tensor x = op.input(0);
  const IndexedShape shape(x, op.input(1), 0);
  check_has_shape(op.input(2), joined(shape.tuples, shape.slice), "the updates");
  const int64_t count = product(shape.tuples);
  const int64_t width = product(shape.slice);
  const Tensor positions = reshape(flat_positions(op, op.input(1), shape.indexed), {count, 1});
  const Tensor rows = reshape(x, {product(shape.indexed), width});
  return reshape(scatter_as_set(op, rows, 0, positions, reshape(op.input(2), {count, width})),
                 x.shape());
}

Results convert_tensor_scatter(Operation& op) {
  const Tensor cache = op.input(0);
  const Tensor update = op.input(1);
  check_one_type({cache, update});
  check_rank(update, cache.rank(), cache.rank());
  const int64_t axis = axis_in(op.integer("axis", -2), cache.rank());
  if (axis == 0) fail("the axis cannot be that of the batch.");
  Tensor positions = along(iota(update.size(axis)), axis, cache.rank());
  if (op.has_input(2)) positions = positions + along(op.input(2), 0, cache.rank());
  if (op.choice("mode", {"linear", "circular"}) == "circular") {
    positions = remainder(positions, cache.size(axis));
  }
  return scatter(cache, axis, positions, update);
}

Results convert_one_hot(Operation& op) {
  const int64_t depth = checked_sizes({op.known_size(1)}, "the depth", 1, 1)[0];
  const Tensor values = op.input(2);
  check_has_shape(values, {2}, "the values");
  Tensor indices = as(op.input(0), i64);
  if (op.opset() >= 11) indices = from_start(op, indices, depth);
  const int64_t rank = indices.rank() + 1;
  const int64_t axis = axis_in(op.integer("axis", -1), rank);
  const Tensor classes = along(iota(depth), axis, rank);
  const Tensor is_hot = unsqueeze(indices, axis) == classes;
  const Tensor on = select(values, 0, 1);
  return where(is_hot, on, select(values, 0, 0));
}

Results convert_reverse_sequence(Operation& op) {
  const Tensor x = op.input(0);
  const Ints axes = axes_in({op.integer("batch_axis", 1), op.integer("time_axis", 0)}, x.rank());
  check_has_shape(op.input(1), {x.size(axes[0])}, "the lengths");
  const Tensor lengths = along(op.input(1), axes[0], x.rank());
  const Tensor times = along(iota(x.size(axes[1])), axes[1], x.rank());
  const Tensor is_reversed = times < lengths;
  return gather(x, axes[1], where(is_reversed, lengths - 1 - times, times));
}

}  // namespace

Converters indexing_converters() {
  return {
      {"Gather", 1, convert_gather},
      {"GatherElements", 11, convert_gather_elements},
      {"GatherND", 11, convert_gather_nd},
      {"OneHot", 9, convert_one_hot},
      {"ReverseSequence", 10, convert_reverse_sequence},
      {"Scatter", 9, convert_scatter_elements},
      {"ScatterElements", 11, convert_scatter_elements},
      {"ScatterND", 11, convert_scatter_nd},
      {"TensorScatter", 24, convert_tensor_scatter},
  };
}

}  // namespace plait::internal::onnx
