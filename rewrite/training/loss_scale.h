// Dynamic loss scaling, which keeps small f16 gradients from rounding to zero. docs/training.md
// shows a whole step.
#pragma once

#include <cstdint>
#include <map>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"
#include "plait/rewrite/training/optimizers.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {

// As torch.amp.GradScaler, with its defaults.
struct LossScaler {
  double initial_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  int64_t growth_interval = 2000;  // the scale grows after this many finite steps in a row

  // The state before the first step, on the CPU: "scale" and "finite_steps".
  absl::StatusOr<std::map<std::string, Array>> initial_state(
      std::source_location location = std::source_location::current()) const;

  // `loss` times the scale, in f32 or wider. Differentiate this.
  Tensor scale(const TensorArg& loss, const TrainingState& state) const;

  // Each gradient divided by the scale, in f32 or wider.
  template <class Grads>
  Grads unscale(const Grads& grads, const TrainingState& state,
                std::source_location location = std::source_location::current()) const {
    return internal::unflatten(
        grads, unscale_leaves(internal::unnamed_leaves<Tensor>(grads), state, location));
  }

  // Gives `updated` if all of `grads` are finite and `previous` if not, and the next state. Put
  // all that the step changes into these two trees: the parameters and the optimiser's state.
  template <class Grads, class Tree>
  std::pair<Tree, TrainingState> update_if_finite(
      const Grads& grads, const Tree& updated, const Tree& previous, const TrainingState& state,
      std::source_location location = std::source_location::current()) const {
    using internal::unnamed_leaves;
    auto [leaves, next_state] =
        update_leaves(unnamed_leaves<Tensor>(grads), unnamed_leaves<Tensor>(updated),
                      unnamed_leaves<Tensor>(previous), state, location);
    return {internal::unflatten(updated, leaves), std::move(next_state)};
  }

 private:
  using Leaves = internal::Leaves<Tensor>;

  std::vector<Tensor> unscale_leaves(const Leaves& grads, const TrainingState& state,
                                     std::source_location location) const;
  std::pair<std::vector<Tensor>, TrainingState> update_leaves(const Leaves& grads,
                                                              const Leaves& updated,
                                                              const Leaves& previous,
                                                              const TrainingState& state,
                                                              std::source_location location) const;
};

}  // namespace plait
