#include "plait/trace/ops/matmul.h"

#include "plait/trace/ops/arguments.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Ints;
using internal::joined;

internal::Attributes paired_axes(int64_t a_axis, int64_t b_axis, const Ints& a_batch = {},
                                 const Ints& b_batch = {}) {
  return {{"lhs_batch", a_batch},
          {"lhs_contract", Ints{a_axis}},
          {"rhs_batch", b_batch},
          {"rhs_contract", Ints{b_axis}}};
}

Tensor contract(const Tensor& a, int64_t a_axis, const Tensor& b, int64_t b_axis,
                const Ints& a_batch = {}, const Ints& b_batch = {}) {
  return internal::record(internal::Op::dot_general, {a, b},
                          paired_axes(a_axis, b_axis, a_batch, b_batch));
}

// An axis that only one side has becomes a free axis of that side. Broadcasting the other side
// instead would copy it, and would make its gradient a sum of many products.
Tensor batched_matmul(const Tensor& a, const Tensor& b, const Shape& batch) {
  const int64_t rank = std::ssize(batch);
  Shape a_shape;
  Shape b_shape;
  Ints a_batch;
  Ints b_batch;
  Ints shared;  // these three hold axes of the result
  Ints a_only;
  Ints b_only;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto has_axis = [&](const Tensor& x) {
      const int64_t own = axis - rank + x.rank() - 2;
      return own >= 0 && x.shape()[own] == batch[axis];
    };
    if (has_axis(a) && has_axis(b)) {
      a_batch.push_back(std::ssize(a_shape));
      b_batch.push_back(std::ssize(b_shape));
      shared.push_back(axis);
    } else {
      (has_axis(a) ? a_only : b_only).push_back(axis);
    }
    if (has_axis(a)) a_shape.push_back(batch[axis]);
    if (has_axis(b)) b_shape.push_back(batch[axis]);
  }
  const Tensor lhs = reshape(a, joined(a_shape, internal::tail(a.shape(), 2)));
  const Tensor rhs = reshape(b, joined(b_shape, internal::tail(b.shape(), 2)));
  const Ints order = joined(joined(shared, a_only, {rank}), b_only, {rank + 1});
  return transpose(contract(lhs, lhs.rank() - 1, rhs, rhs.rank() - 2, a_batch, b_batch),
                   internal::inverse_permutation(order));
}

}  // namespace

Tensor matmul(const TensorArg& a, const Tensor& b) {
  const Call call("matmul", a);
  const auto reject = [&](const char* why) {
    call.fail("operands are ", to_string(a.type()), " and ", to_string(b.type()), why);
  };
  if (a.rank() == 0 || b.rank() == 0) reject(", but a scalar is no matrix. Use * to scale.");
  const int64_t b_axis = b.rank() == 1 ? 0 : b.rank() - 2;
  if (a.shape().back() != b.shape()[b_axis]) {
    reject(", whose inner sizes differ. Is one of them transposed?");
  }
  if (a.rank() == 1 || b.rank() <= 2) return contract(a, a.rank() - 1, b, b_axis);
  const std::optional<Shape> batch = internal::broadcast_shapes(
      internal::head(a.shape(), a.rank() - 2), internal::head(b.shape(), b.rank() - 2));
  if (!batch) reject(", whose batch axes do not broadcast.");
  return batched_matmul(a, b, *batch);
}

Tensor linear(const TensorArg& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  const Call call("linear", x);
  if (x.rank() == 0 || weight.rank() != 2 || x.shape().back() != weight.shape()[1]) {
    call.fail("the input is ", to_string(x.type()), " and the weight ", to_string(weight.type()),
              ". They must be [..., in] and [out, in].");
  }
  if (!bias) return contract(x, x.rank() - 1, weight, 1);
  internal::check_bias(call, *bias, weight.shape()[0]);
  return internal::record(internal::Op::linear, {x, weight, *bias}, paired_axes(x.rank() - 1, 1));
}

}  // namespace plait
