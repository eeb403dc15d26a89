#include "plait/trace/ops/index.h"

#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {

using internal::Call;
using internal::Op;
using internal::record;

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

Tensor take(const TensorArg& x, int64_t axis, const Tensor& indices) {
  const Call call("take", x);
  axis = call.axis(axis, x);
  Shape along_axis(x.rank(), 1);
  along_axis[axis] = indices.type().num_elements();
  return reshape(gather(x, axis, reshape(indices, along_axis)),
                 internal::joined(internal::head(x.shape(), axis), indices.shape(),
                                  internal::tail(x.shape(), x.rank() - axis - 1)));
}

}  // namespace plait
