// Optimisers as pure functions of a trace, with PyTorch's formulas. docs/training.md is the manual.
#pragma once

#include <map>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {

// What an optimiser or a LossScaler carries from step to step. Outside a trace it is the same map
// of Arrays.
using TrainingState = std::map<std::string, Tensor>;

struct Sgd;
struct AdamW;

namespace internal {

// An optimiser on flattened trees. optimizers.cc instantiates it for each one.
template <class Optimizer>
struct FlatOptimizer {
  static absl::StatusOr<std::map<std::string, Array>> initial_state(const Optimizer& optimizer,
                                                                    const Leaves<Array>& params,
                                                                    std::source_location location);
  static TrainingState initial_state(const Optimizer& optimizer, const Leaves<Tensor>& params,
                                     std::source_location location);
  static std::pair<std::vector<Tensor>, TrainingState> update(
      const Optimizer& optimizer, const Leaves<Tensor>& params, const Leaves<Tensor>& grads,
      const TrainingState& state, const Tensor& rate, std::source_location location);
};

template <class Optimizer, class Params>
auto initial_optimizer_state(const Optimizer& optimizer, const Params& params,
                             std::source_location location) {
  if constexpr (tree_misuse<Params> != Misuse::none) {
    return reject<tree_misuse<Params>>();
  } else {
    return FlatOptimizer<Optimizer>::initial_state(
        optimizer, unnamed_leaves<LeafOf<Params>>(params), location);
  }
}

template <class Optimizer, class Params>
std::pair<Params, TrainingState> optimizer_update(const Optimizer& optimizer, const Params& params,
                                                  const Params& grads, const TrainingState& state,
                                                  const Tensor& rate,
                                                  std::source_location location) {
  auto [leaves, next_state] =
      FlatOptimizer<Optimizer>::update(optimizer, unnamed_leaves<Tensor>(params),
                                       unnamed_leaves<Tensor>(grads), state, rate, location);
  return {unflatten(params, leaves), std::move(next_state)};
}

}  // namespace internal

// As torch.optim.SGD without dampening.
struct Sgd {
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;  // adds this multiple of the parameter to its gradient

  // The state before the first step. For a tree of Arrays, it is an absl::StatusOr of a map of
  // Arrays on the CPU. For a tree of Tensors, inside a trace, it is a TrainingState.
  template <class Params>
  auto initial_state(const Params& params,
                     std::source_location location = std::source_location::current()) const {
    return internal::initial_optimizer_state(*this, params, location);
  }

  // The next parameters and state. `rate`, the learning rate, is a float scalar.
  template <class Params>
  std::pair<Params, TrainingState> update(
      const Params& params, const Params& grads, const TrainingState& state, const Tensor& rate,
      std::source_location location = std::source_location::current()) const {
    return internal::optimizer_update(*this, params, grads, state, rate, location);
  }
};

// As torch.optim.AdamW, with its defaults. The functions are as for Sgd.
struct AdamW {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;  // shrinks the parameter by this fraction, times the rate

  template <class Params>
  auto initial_state(const Params& params,
                     std::source_location location = std::source_location::current()) const {
    return internal::initial_optimizer_state(*this, params, location);
  }

  template <class Params>
  std::pair<Params, TrainingState> update(
      const Params& params, const Params& grads, const TrainingState& state, const Tensor& rate,
      std::source_location location = std::source_location::current()) const {
    return internal::optimizer_update(*this, params, grads, state, rate, location);
  }
};

}  // namespace plait
