#include "plait/trace/ops/index.h"

#include "plait/trace/ops/arguments.h"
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

}  // namespace plait
