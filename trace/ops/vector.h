// Lengths, angles and products of vectors.
#pragma once

#include <cstdint>

#include "plait/trace/ops/int_list.h"
#include "plait/trace/tensor.h"

namespace plait {

// sum(|x|^order)^(1 / order), over all axes or the given ones. The order is at least 1, and
// infinity gives the largest magnitude. The gradient at zero is zero.
Tensor vector_norm(const TensorArg& x, double order);
Tensor vector_norm(const TensorArg& x, double order, const IntList& axes, bool keep_axes = false);

struct NormalizeOptions {
  int64_t axis = -1;
  double order = 2;
  double epsilon = 1e-12;
};

// x / max(vector_norm(x), epsilon).
Tensor normalize(const TensorArg& x, const NormalizeOptions& options = {});

struct CosineSimilarityOptions {
  int64_t axis = -1;
  double epsilon = 1e-8;
};

// The sum of normalize(a) * normalize(b) along an axis, after `a` and `b` are broadcast.
Tensor cosine_similarity(const TensorArg& a, const Tensor& b,
                         const CosineSimilarityOptions& options = {});

// [n] and [n] give [].
Tensor dot(const TensorArg& a, const Tensor& b);
// [m] and [n] give [m, n].
Tensor outer(const TensorArg& a, const Tensor& b);

}  // namespace plait
