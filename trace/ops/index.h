// Indexing by tensors. An index that is negative or past the end is an error of the run.
#pragma once

#include <cstdint>

#include "plait/trace/tensor.h"

namespace plait {

// For axis 1: result[i][j][k] = x[i][indices[i][j][k]][k]. `indices` has the rank of `x`, and the
// two broadcast along the other axes.
Tensor gather(const TensorArg& x, int64_t axis, const Tensor& indices);

// `x` with each update added where `gather(x, axis, indices)` would have read it. `updates`
// broadcasts to the shape of that gather.
Tensor scatter_add(const TensorArg& x, int64_t axis, const Tensor& indices, const Tensor& updates);

// As scatter_add, but the updates overwrite. Of those with the same index the last wins, and only
// it gets a gradient.
Tensor scatter(const TensorArg& x, int64_t axis, const Tensor& indices, const Tensor& updates);

// Takes whole slices: `axis` is replaced by the axes of `indices`. Along axis 0 of a table, this is
// an embedding.
Tensor take(const TensorArg& x, int64_t axis, const Tensor& indices);

// `x` with each update added where `take(x, axis, indices)` would have read it. `updates` has the
// shape of that take.
Tensor index_add(const TensorArg& x, int64_t axis, const Tensor& indices, const Tensor& updates);

// The `size` elements along `axis` from `start` on, which is an integer scalar. A window that is
// not wholly within `x` is an error of the run.
Tensor dynamic_slice(const TensorArg& x, int64_t axis, const Tensor& start, int64_t size);

// `x` with such a window replaced by `update`, which has its shape but for the size of `axis`.
Tensor dynamic_update_slice(const TensorArg& x, int64_t axis, const Tensor& start,
                            const Tensor& update);

}  // namespace plait
