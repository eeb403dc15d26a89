// First values for weights, with the formulas of torch.nn.init. They are ops, so call them in a
// function of a key. A shape is [outputs, inputs, kernel...], as `linear` and `conv2d` take it.
#pragma once

#include <source_location>
#include <utility>

#include "plait/trace/tensor.h"

namespace plait {

// Gives a new key at each call, so that a model need not count its draws.
class KeySequence {
 public:
  explicit KeySequence(Tensor key) : key_(std::move(key)) {}

  Tensor next(std::source_location location = std::source_location::current());

 private:
  Tensor key_;
};

// The variance is 2 / (fan in + fan out).
Tensor xavier_uniform(const TensorArg& key, const Shape& shape, DType dtype = f32);
Tensor xavier_normal(const TensorArg& key, const Shape& shape, DType dtype = f32);

// The variance is 2 / fan in, which suits ReLU.
Tensor kaiming_uniform(const TensorArg& key, const Shape& shape, DType dtype = f32);
Tensor kaiming_normal(const TensorArg& key, const Shape& shape, DType dtype = f32);

}  // namespace plait
