#include "plait/rewrite/training/loss_scale.h"

#include <limits>

#include "plait/rewrite/training/checks.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/reduce.h"

namespace plait {
namespace {

using internal::Call;
using internal::Caller;

constexpr const char* kName = "LossScaler";
constexpr const char* kScale = "scale";
constexpr const char* kFiniteSteps = "finite_steps";

// A scale of 0 or infinity would make every later step fail, and could never change again.
constexpr double kMinScale = std::numeric_limits<float>::min();
constexpr double kMaxScale = std::numeric_limits<float>::max();

void check_options(const LossScaler& scaler, std::source_location location) {
  const Caller caller = {kName, location};
  caller.require(scaler.initial_scale >= kMinScale && scaler.initial_scale <= kMaxScale,
                 "initial_scale", scaler.initial_scale, "positive and within the range of f32");
  caller.require(scaler.growth_factor >= 1 && scaler.growth_factor <= kMaxScale, "growth_factor",
                 scaler.growth_factor, "finite and at least 1");
  caller.require(scaler.backoff_factor > 0 && scaler.backoff_factor <= 1, "backoff_factor",
                 scaler.backoff_factor, "in (0, 1]");
  caller.require(scaler.growth_interval >= 1, "growth_interval",
                 static_cast<double>(scaler.growth_interval), "at least 1");
}

void check_scaler_state(const Call& call, const TrainingState& state) {
  internal::check_state(call, state, {{kScale, {f32, {}}}, {kFiniteSteps, {i64, {}}}});
}

Tensor widened(const Call& call, const std::string& name, const Tensor& x) {
  if (!is_float(call.type_of(x).dtype)) {
    call.fail(name, " is ", to_string(x.type()), ", but must hold floats.");
  }
  return cast(x, internal::working_type(x.dtype()));
}

TrainingState next_state(const LossScaler& scaler, const TrainingState& state,
                         const Tensor& finite) {
  const Tensor& scale = state.at(kScale);
  const Tensor steps = where(finite, state.at(kFiniteSteps) + 1, 0);
  const Tensor is_due = steps >= scaler.growth_interval;
  const Tensor grown = scale * scaler.growth_factor;
  const Tensor shrunk = maximum(scale * scaler.backoff_factor, kMinScale);
  const Tensor kept = where(logical_and(is_due, is_finite(grown)), grown, scale);
  return {{kScale, where(finite, kept, shrunk)}, {kFiniteSteps, where(is_due, 0, steps)}};
}

}  // namespace

absl::StatusOr<std::map<std::string, Array>> LossScaler::initial_state(
    std::source_location location) const {
  return internal::guarded([&] {
    check_options(*this, location);
    return std::map<std::string, Array>{
        {kScale, internal::value_or_throw(Array::from_values({f32, {}}, {initial_scale}))},
        {kFiniteSteps, internal::value_or_throw(Array::zeros({i64, {}}))}};
  });
}

Tensor LossScaler::scale(const TensorArg& loss, const TrainingState& state) const {
  const Call call(kName, loss);
  check_scaler_state(call, state);
  const AutocastScope keep_types({.enabled = false});
  return widened(call, "the loss", loss) * state.at(kScale);
}

std::vector<Tensor> LossScaler::unscale_leaves(const Leaves& grads, const TrainingState& state,
                                               std::source_location location) const {
  const Call call(kName, location);
  check_scaler_state(call, state);
  const AutocastScope keep_types({.enabled = false});
  std::vector<Tensor> result;
  for (size_t i = 0; i < grads.values.size(); ++i) {
    result.push_back(widened(call, "grads" + grads.paths[i], grads.values[i]) / state.at(kScale));
  }
  return result;
}

std::pair<std::vector<Tensor>, TrainingState> LossScaler::update_leaves(
    const Leaves& grads, const Leaves& updated, const Leaves& previous, const TrainingState& state,
    std::source_location location) const {
  const Call call(kName, location);
  check_options(*this, location);
  check_scaler_state(call, state);
  internal::check_same_paths(call, "updated", updated, "previous", previous);

  const AutocastScope keep_types({.enabled = false});
  Tensor finite = full({}, true, boolean);
  for (const Tensor& gradient : grads.values) {
    finite = logical_and(finite, all(is_finite(gradient)));
  }
  std::vector<Tensor> chosen;
  for (size_t i = 0; i < updated.values.size(); ++i) {
    const Tensor& after = updated.values[i];
    const Tensor& before = previous.values[i];
    if (call.type_of(after) != call.type_of(before)) {
      call.fail("updated", updated.paths[i], " is ", to_string(after.type()), ", but previous",
                previous.paths[i], " is ", to_string(before.type()), ".");
    }
    chosen.push_back(where(finite, after, before));
  }
  return {std::move(chosen), next_state(*this, state, finite)};
}

}  // namespace plait
