// Ops that cut, repeat and rotate tensors.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/trace/tensor.h"

namespace plait {

// Consecutive parts with the given sizes, which add up to the axis's.
std::vector<Tensor> split(const TensorArg& x, const std::vector<int64_t>& sizes, int64_t axis = 0);
// `count` parts of one size.
std::vector<Tensor> chunk(const TensorArg& x, int64_t count, int64_t axis = 0);

// [a, b] to [a, b, a, b]. `counts` are for the last axes, and further ones add leading axes.
Tensor tile(const TensorArg& x, const std::vector<int64_t>& counts);
// [a, b] to [a, a, b, b].
Tensor repeat_interleave(const TensorArg& x, int64_t count, int64_t axis);

// Moves each element `shift` places on. What passes the end comes back at the start.
Tensor roll(const TensorArg& x, int64_t shift, int64_t axis);

}  // namespace plait
