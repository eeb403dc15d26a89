// Ops that pick rows, positions or triangles. An index that is negative or past the end is an
// error of the run.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/tensor.h"

namespace plait {

struct EmbeddingOptions {
  // This row is read like any other, but gets no gradient. A negative id counts from the end.
  std::optional<int64_t> padding_id = std::nullopt;
};

// table [rows, width] and ids [...] give [..., width].
Tensor embedding(const TensorArg& table, const Tensor& ids, const EmbeddingOptions& options = {});

// indices [...] give [..., classes], which is 1 at each index and 0 elsewhere.
Tensor one_hot(const TensorArg& indices, int64_t classes, DType dtype = f32);

// The position of the first largest or smallest element, as an i64. NaN wins. Without an axis, it
// is a position in the flattened tensor.
Tensor argmax(const TensorArg& x);
Tensor argmax(const TensorArg& x, int64_t axis, bool keep_axis = false);
Tensor argmin(const TensorArg& x);
Tensor argmin(const TensorArg& x, int64_t axis, bool keep_axis = false);

// `x` with zeros above (tril) or below (triu) a diagonal of its last two axes. Diagonal 0 is the
// main one, and positive ones lie above it.
Tensor tril(const TensorArg& x, int64_t diagonal = 0);
Tensor triu(const TensorArg& x, int64_t diagonal = 0);

}  // namespace plait
