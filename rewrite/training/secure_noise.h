// The randomness of private training, from ChaCha20. docs/training.md is the manual.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {

// A u32[8] from the operating system. Take a new one for each step, and keep it secret. A seed is
// for tests: its key protects nobody.
absl::StatusOr<Array> make_secure_key(std::optional<uint64_t> seed = std::nullopt);

// The rows of a batch, in order. Each of `examples` is in it with the probability `rate`, whatever
// the others do. The step's noise may come from the same key.
absl::StatusOr<std::vector<int64_t>> poisson_batch(int64_t examples, double rate, const Array& key);

namespace internal {

std::vector<Tensor> add_secure_noise_flat(const std::vector<Tensor>& leaves,
                                          const Operand& deviation, const Tensor& key);

}  // namespace internal

// Adds Gaussian noise to each element of the tree, in f32 or wider, and rounds the sum to a grid of
// at most `deviation` / 1024.
template <class Tree>
auto add_secure_noise(const Tree& tree, const Operand& deviation, const Tensor& key) {
  return internal::unflatten(tree,
                             internal::add_secure_noise_flat(tree_leaves(tree), deviation, key));
}

}  // namespace plait
