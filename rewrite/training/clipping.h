// Clipping by the norm: of one gradient, and of each example's, as docs/per_sample.md describes.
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

std::pair<std::vector<Tensor>, Tensor> clip_grad_norm_flat(std::vector<Tensor> gradients,
                                                           double max_norm,
                                                           std::source_location location);

}  // namespace internal

// As torch.nn.utils.clip_grad_norm_: the pair of the tree, scaled down to a norm of at most
// `max_norm`, and its norm before that, in f32 or wider.
template <class Tree>
auto clip_grad_norm(const Tree& gradients, double max_norm,
                    std::source_location location = std::source_location::current()) {
  auto [clipped, norm] = internal::clip_grad_norm_flat(tree_leaves(gradients), max_norm, location);
  return std::pair(internal::unflatten(gradients, clipped), std::move(norm));
}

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
