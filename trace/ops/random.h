// Random numbers, as functions of a key: a u32[2]. Use each key once, and get more of them from
// `random_split`. The generator is not cryptographic. docs/random.md has the details.
#pragma once

#include <cstdint>

#include "plait/graph/core/array.h"
#include "plait/trace/tensor.h"

namespace plait {

// Pass the key to a program as an argument, so that a new one compiles nothing.
Array make_key(uint64_t seed);

// New keys, as a u32[count, 2].
Tensor random_split(const TensorArg& key, int64_t count = 2);

// A second draw from one key is an error, since it repeats the first. This allows one more: call it
// at the draw that is meant to repeat.
Tensor reuse_key(const TensorArg& key);

// Uniform over all values of u32.
Tensor random_bits(const TensorArg& key, const Shape& shape);
// Uniform in [0, 1).
Tensor random_uniform(const TensorArg& key, const Shape& shape, DType dtype = f32);
// With mean 0 and variance 1.
Tensor random_normal(const TensorArg& key, const Shape& shape, DType dtype = f32);
// Bools, each true with its `probability`, which broadcasts to `shape`.
Tensor random_bernoulli(const TensorArg& key, const Shape& shape, const Operand& probability);
// Uniform in [low, high).
Tensor random_integers(const TensorArg& key, const Shape& shape, int64_t low, int64_t high,
                       DType dtype = i64);
// Positions along `axis`, which is removed, as i64s with the probabilities softmax(logits). Logits
// that hold a NaN or infinity, or only minus infinity, are an error of the run.
Tensor random_categorical(const TensorArg& key, const Tensor& logits, int64_t axis = -1);

// Zeroes each element with probability `rate`, and divides the others by 1 - rate.
Tensor dropout(const TensorArg& x, double rate, const Tensor& key);

namespace internal {

// `random_split` of each key in a u32[..., 2], as a u32[..., count, 2].
Tensor split_keys(const Tensor& keys, int64_t count);

}  // namespace internal
}  // namespace plait
