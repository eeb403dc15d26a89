// Reductions, over all axes or the given ones. An empty list of axes reduces nothing.
// Half types are accumulated in f32 and rounded once.
#pragma once

#include "plait/trace/ops/int_list.h"
#include "plait/trace/tensor.h"

namespace plait {

// Integers and bools are summed as i64.
Tensor sum(const TensorArg& x);
Tensor sum(const TensorArg& x, const IntList& axes, bool keep_axes = false);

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

Tensor any(const TensorArg& x);
Tensor any(const TensorArg& x, const IntList& axes, bool keep_axes = false);
Tensor all(const TensorArg& x);
Tensor all(const TensorArg& x, const IntList& axes, bool keep_axes = false);

}  // namespace plait
