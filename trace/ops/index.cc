#include "plait/trace/ops/index.h"

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/checked.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/rearrange.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/ops/sort.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Op;
using internal::record;

// `indices` in a row along `axis` of `x`.
Tensor along_axis(const Tensor& indices, const Tensor& x, int64_t axis) {
  Shape shape(x.rank(), 1);
  shape[axis] = indices.type().num_elements();
  return reshape(indices, shape);
}

Shape taken_shape(const Tensor& x, int64_t axis, const Tensor& indices) {
  return internal::joined(internal::head(x.shape(), axis), indices.shape(),
                          internal::tail(x.shape(), x.rank() - axis - 1));
}

Shape with_size(Shape shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

// For each of `size` places along `axis`, the position of the last index that names it, or -1.
Tensor last_writers(const Tensor& indices, int64_t axis, int64_t size) {
  const auto [targets, positions] = sort(indices, {.axis = axis});
  const int64_t count = indices.size(axis);
  const Tensor ends_a_run = targets != roll(targets, -1, axis);
  const Tensor is_last =
      logical_or(ends_a_run, along_axis(iota(count), indices, axis) == Dim(count) - 1);
  const Tensor nobody = full(with_size(indices.shape(), axis, size), -1, i64);
  return scatter_add(nobody, axis, targets, where(is_last, positions + 1, 0));
}

// `start` as an i64, which fails the run unless `size` elements from there are within `length`.
Tensor window_start(const Call& call, const Tensor& start, int64_t size, int64_t length) {
  if (!is_integer(call.type_of(start).dtype) || start.rank() != 0) {
    call.fail("the start must be an integer scalar, not ", to_string(start.type()), ".");
  }
  if (size < 0 || (!internal::is_named(size) && size > length)) {
    call.fail("a window of ", size, " does not fit in an axis of ", length, ".");
  }
  const Tensor first = start.dtype() == i64 ? start : cast(start, i64);
  return checked(first, logical_and(first >= 0, first <= Dim(length) - Dim(size)),
                 "the window is out of range");
}

}  // namespace

Tensor gather(const TensorArg& x, int64_t axis, const Tensor& indices) {
  const Call call("gather", x);
  return record(Op::gather, {x, indices}, {{"axis", call.axis(axis, x)}});
}

Tensor scatter_add(const TensorArg& x, int64_t axis, const Tensor& indices, const Tensor& updates) {
  const Call call("scatter_add", x);
  axis = call.axis(axis, x);
  const std::optional<Shape> shape =
      internal::broadcast_shapes(internal::with_ones_at(x.shape(), {axis}), indices.shape());
  // Where the shapes do not fit, the type rule has the better message.
  const bool expands = shape && internal::broadcast_shapes(updates.shape(), *shape) == shape;
  return record(Op::scatter_add, {x, indices, expands ? broadcast_to(updates, *shape) : updates},
                {{"axis", axis}});
}

Tensor scatter(const TensorArg& x, int64_t axis, const Tensor& indices, const Tensor& updates) {
  const Call call("scatter", x);
  axis = call.axis(axis, x);
  const TensorType& index_type = call.type_of(indices);
  if (!is_integer(index_type.dtype)) {
    call.fail("indices must be integers, not ", to_string(index_type), ".");
  }
  const int64_t count = indices.rank() == x.rank() ? indices.size(axis) : 0;
  const Shape shape = with_size(x.shape(), axis, count);
  if (indices.rank() != x.rank() || internal::broadcast_shapes(indices.shape(), shape) != shape) {
    call.fail("indices ", to_string(index_type), " do not fit ", to_string(x.type()),
              " along axis ", axis,
              ". They need the same rank, and the other axes must broadcast.");
  }
  if (internal::broadcast_shapes(call.type_of(updates).shape, shape) != shape) {
    call.fail("the updates are ", to_string(updates.type()), ", but must broadcast to ",
              internal::bracketed(shape), ".");
  }
  if (count == 0) return concat({x, broadcast_to(updates, shape)}, axis);  // which promotes
  // Each place reads its update, so nothing depends on the order of writes.
  const Tensor writers = last_writers(indices, axis, x.size(axis));
  const Tensor is_written = writers >= 0;
  const Tensor candidates = internal::never_empty(broadcast_to(updates, shape), {axis}, false);
  return where(is_written, gather(candidates, axis, maximum(writers, 0)), x);
}

Tensor take(const TensorArg& x, int64_t axis, const Tensor& indices) {
  const Call call("take", x);
  axis = call.axis(axis, x);
  return reshape(gather(x, axis, along_axis(indices, x, axis)), taken_shape(x, axis, indices));
}

Tensor index_add(const TensorArg& x, int64_t axis, const Tensor& indices, const Tensor& updates) {
  const Call call("index_add", x);
  axis = call.axis(axis, x);
  const Tensor row = along_axis(indices, x, axis);
  const Shape expected = taken_shape(x, axis, indices);
  if (call.type_of(updates).shape != expected) {
    call.fail("the updates are ", to_string(updates.type()), ", but indices ",
              to_string(indices.type()), " into ", to_string(x.type()), " call for the shape ",
              internal::bracketed(expected), ".");
  }
  return scatter_add(x, axis, row, reshape(updates, with_size(x.shape(), axis, row.size(axis))));
}

Tensor dynamic_slice(const TensorArg& x, int64_t axis, const Tensor& start, int64_t size) {
  const Call call("dynamic_slice", x);
  axis = call.axis(axis, x);
  const Tensor first = window_start(call, start, size, x.size(axis));
  return take(x, axis, first + iota(size));
}

Tensor dynamic_update_slice(const TensorArg& x, int64_t axis, const Tensor& start,
                            const Tensor& update) {
  const Call call("dynamic_update_slice", x);
  axis = call.axis(axis, x);
  const int64_t size = call.type_of(update).rank() == x.rank() ? update.size(axis) : 0;
  if (update.shape() != with_size(x.shape(), axis, size)) {
    call.fail("the update is ", to_string(update.type()), ", but may differ from ",
              to_string(x.type()), " only along axis ", axis, ".");
  }
  // Each place reads its update, which fuses, where a scatter would sort the positions.
  const Tensor first = window_start(call, start, size, x.size(axis));
  const Tensor offsets = along_axis(iota(x.size(axis)) - first, x, axis);
  const Tensor is_inside = logical_and(offsets >= 0, offsets < Dim(size));
  if (size == 1) return where(is_inside, update, x);
  const Tensor source =
      size == 0 ? concat({x, update}, axis) : internal::never_empty(update, {axis}, false);
  return where(is_inside, gather(source, axis, where(is_inside, offsets, 0)), x);
}

}  // namespace plait
