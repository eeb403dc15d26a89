// Ops that put elements in order. NaN is larger than all else, and of equal elements the earlier
// comes first. The gradient of each value goes to the element at its index.
#pragma once

#include <cstdint>

#include "plait/trace/tensor.h"

namespace plait {

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;  // i64
};

struct SortOptions {
  int64_t axis = -1;
  bool descending = false;
};

ValuesAndIndices sort(const TensorArg& x, const SortOptions& options = {});
Tensor argsort(const TensorArg& x, const SortOptions& options = {});

struct TopKOptions {
  int64_t axis = -1;
  bool largest = true;
};

// The `k` largest elements in descending order, or the `k` smallest in ascending order.
ValuesAndIndices top_k(const TensorArg& x, int64_t k, const TopKOptions& options = {});

// The element that argmax or argmin finds. NaN wins in both.
ValuesAndIndices max_with_index(const TensorArg& x, int64_t axis, bool keep_axis = false);
ValuesAndIndices min_with_index(const TensorArg& x, int64_t axis, bool keep_axis = false);

}  // namespace plait
