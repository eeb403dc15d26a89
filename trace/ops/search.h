// Searches in sorted tensors.
#pragma once

#include "plait/trace/tensor.h"

namespace plait {

struct SearchOptions {
  // Whether a value goes after the elements that equal it, rather than before them.
  bool right = false;
};

// For each value, the i64 position along the last axis of `sorted` at which it would keep that in
// ascending order. A NaN goes to the end. `sorted` is a vector, or has the rank of `values` and
// broadcasts to it along the other axes.
Tensor searchsorted(const TensorArg& sorted, const Tensor& values,
                    const SearchOptions& options = {});

}  // namespace plait
