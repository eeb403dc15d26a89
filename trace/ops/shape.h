// Ops that move elements. A reshape, transpose or broadcast that changes nothing records nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <utility>
#include <vector>

#include "plait/trace/ops/int_list.h"
#include "plait/trace/tensor.h"

namespace plait {

// One size may be -1, and is then inferred.
Tensor reshape(const TensorArg& x, Shape shape);
// Merges the axes from `first` to `last`, both included.
Tensor flatten(const TensorArg& x, int64_t first = 0, int64_t last = -1);
// Removes all axes of size 1, or the given ones.
Tensor squeeze(const TensorArg& x);
Tensor squeeze(const TensorArg& x, const IntList& axes);
Tensor unsqueeze(const TensorArg& x, int64_t axis);

// Axis i of the result is axis `permutation[i]` of `x`.
Tensor transpose(const TensorArg& x, const std::vector<int64_t>& permutation);
Tensor swap_axes(const TensorArg& x, int64_t a, int64_t b);
Tensor move_axis(const TensorArg& x, int64_t from, int64_t to);

Tensor broadcast_to(const TensorArg& x, const Shape& shape);
Tensor flip(const TensorArg& x, const IntList& axes);

// `x[start:stop:step]` along `axis`, as in Python: a negative bound counts from the end, bounds
// are clipped, and no `stop` means the end. The step is positive.
Tensor slice(const TensorArg& x, int64_t axis, int64_t start,
             std::optional<int64_t> stop = std::nullopt, int64_t step = 1);
// `x[index]` along `axis`, which is removed.
Tensor select(const TensorArg& x, int64_t axis, int64_t index);

// `widths` has a (before, after) pair for every axis, first axis first.
Tensor pad(const TensorArg& x, const std::vector<std::pair<int64_t, int64_t>>& widths,
           Scalar value = 0);

Tensor concat(const std::vector<Tensor>& parts, int64_t axis = 0,
              std::source_location location = std::source_location::current());
Tensor stack(const std::vector<Tensor>& parts, int64_t axis = 0,
             std::source_location location = std::source_location::current());

}  // namespace plait
