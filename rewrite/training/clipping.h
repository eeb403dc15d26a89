// The sum of clipped per-sample gradients. docs/per_sample.md is the manual.
#pragma once

#include <optional>
#include <source_location>
#include <utility>
#include <vector>

#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {
namespace internal {

// An example is multiplied by its weight before it is clipped. The norms are without the weights.
std::pair<std::vector<Tensor>, Tensor> clip_and_sum_flat(
    const std::vector<Tensor>& gradients, double max_norm, std::source_location location,
    const std::optional<Tensor>& weights = std::nullopt);

}  // namespace internal

// From a tree of gradients with the batch on axis 0 to the pair of their sum over the batch, in f32
// or wider, and each example's norm over the whole tree. An example is scaled down to a norm of at
// most `max_norm` first, and one whose norm is not finite adds nothing.
template <class Tree>
auto clip_and_sum(const Tree& gradients, double max_norm,
                  std::source_location location = std::source_location::current()) {
  auto [sums, norms] = internal::clip_and_sum_flat(tree_leaves(gradients), max_norm, location);
  return std::pair(internal::unflatten(gradients, sums), std::move(norms));
}

}  // namespace plait
