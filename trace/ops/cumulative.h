// Running results along an axis, beside cumsum and cumprod. Along a named size the number of passes
// is the logarithm of its upper bound, so give it a tight one.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plait/trace/ops/sort.h"
#include "plait/trace/tensor.h"

namespace plait {

// Element i is the largest, or the smallest, of elements 0 to i. NaN wins, and of equal elements
// the latest, which gets the gradient.
ValuesAndIndices cummax(const TensorArg& x, int64_t axis);
ValuesAndIndices cummin(const TensorArg& x, int64_t axis);

// log(cumsum(exp(x))), without overflow.
Tensor logcumsumexp(const TensorArg& x, int64_t axis);

namespace internal {

using Associative = std::function<std::vector<Tensor>(const std::vector<Tensor>& earlier,
                                                      const std::vector<Tensor>& later)>;

// The running results of an associative `combine` along the last axis of `parts`.
std::vector<Tensor> associative_scan(const Associative& combine, const std::vector<Tensor>& parts);

// Its gradient stays finite where both are minus infinity.
Tensor log_add_exp(const Tensor& a, const Tensor& b);

}  // namespace internal
}  // namespace plait
