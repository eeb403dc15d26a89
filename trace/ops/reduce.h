// Reductions, over all axes or the given ones. An empty list of axes reduces nothing.
// Half types are accumulated in f32 and rounded once.
#pragma once

#include <cstdint>

#include "plait/trace/ops/int_list.h"
#include "plait/trace/tensor.h"

namespace plait {

// Integers and bools are summed as i64.
Tensor sum(const TensorArg& x);
Tensor sum(const TensorArg& x, const IntList& axes, bool keep_axes = false);

// These too give i64 for integers and bools. Products of floats are computed in f64, and their
// derivatives are right at zeros.
Tensor prod(const TensorArg& x);
Tensor prod(const TensorArg& x, const IntList& axes, bool keep_axes = false);
// Element i is the sum, or the product, of elements 0 to i.
Tensor cumsum(const TensorArg& x, int64_t axis);
Tensor cumprod(const TensorArg& x, int64_t axis);

Tensor mean(const TensorArg& x);
Tensor mean(const TensorArg& x, const IntList& axes, bool keep_axes = false);

// NaN wins. Ties share the gradient equally.
Tensor amax(const TensorArg& x);
Tensor amax(const TensorArg& x, const IntList& axes, bool keep_axes = false);
Tensor amin(const TensorArg& x);
Tensor amin(const TensorArg& x, const IntList& axes, bool keep_axes = false);

// The Euclidean norm. Its gradient at zero is zero.
Tensor norm2(const TensorArg& x);
Tensor norm2(const TensorArg& x, const IntList& axes, bool keep_axes = false);

// log(sum(exp(x))), without overflow.
Tensor logsumexp(const TensorArg& x);
Tensor logsumexp(const TensorArg& x, const IntList& axes, bool keep_axes = false);

struct VarianceOptions {
  int64_t correction = 1;  // the divisor is the number of elements less this
  bool keep_axes = false;
};

Tensor variance(const TensorArg& x);
Tensor variance(const TensorArg& x, const IntList& axes, const VarianceOptions& options = {});
// Where it is zero, so is its gradient.
Tensor standard_deviation(const TensorArg& x);
Tensor standard_deviation(const TensorArg& x, const IntList& axes,
                          const VarianceOptions& options = {});

Tensor any(const TensorArg& x);
Tensor any(const TensorArg& x, const IntList& axes, bool keep_axes = false);
Tensor all(const TensorArg& x);
Tensor all(const TensorArg& x, const IntList& axes, bool keep_axes = false);

}  // namespace plait
