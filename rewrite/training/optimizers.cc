#include "plait/rewrite/training/optimizers.h"

#include <cmath>

#include "plait/rewrite/training/checks.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"

namespace plait::internal {
namespace {

// The keys of the state, as PyTorch calls them. All but the first are followed by a leaf's path.
constexpr const char* kStep = "step";
constexpr const char* kVelocity = "momentum_buffer";
constexpr const char* kMean = "exp_avg";
constexpr const char* kMeanSquare = "exp_avg_sq";

struct Description {
  const char* name;
  std::vector<const char*> buffers;  // kept for each parameter
  bool counts_steps = false;
};

// One parameter's share of a step. The tensors have its working type.
struct Parameter {
  std::string path;
  Tensor value;
  Tensor gradient;
  Tensor rate;
};

void require_size(const Caller& caller, const char* option, double value) {
  caller.require(value >= 0 && std::isfinite(value), option, value, "finite and at least 0");
}

Description describe(const Sgd& sgd) {
  return sgd.momentum == 0 ? Description{"Sgd", {}} : Description{"Sgd", {kVelocity}};
}

void check_options(const Caller& caller, const Sgd& sgd) {
  require_size(caller, "momentum", sgd.momentum);
  require_size(caller, "weight_decay", sgd.weight_decay);
  caller.require(!sgd.nesterov || sgd.momentum > 0, "momentum", sgd.momentum,
                 "positive for nesterov");
}

Tensor next_value(const Sgd& sgd, const Parameter& parameter, TrainingState& state) {
  Tensor direction = parameter.gradient;
  if (sgd.weight_decay != 0) direction += sgd.weight_decay * parameter.value;
  if (sgd.momentum != 0) {
    Tensor& velocity = state.at(kVelocity + parameter.path);
    velocity = sgd.momentum * velocity + direction;
    direction = sgd.nesterov ? direction + sgd.momentum * velocity : velocity;
  }
  return parameter.value - parameter.rate * direction;
}

Description describe(const AdamW&) { return {"AdamW", {kMean, kMeanSquare}, true}; }

void check_options(const Caller& caller, const AdamW& adam) {
  caller.require(adam.beta1 >= 0 && adam.beta1 < 1, "beta1", adam.beta1, "in [0, 1)");
  caller.require(adam.beta2 >= 0 && adam.beta2 < 1, "beta2", adam.beta2, "in [0, 1)");
  require_size(caller, "epsilon", adam.epsilon);
  require_size(caller, "weight_decay", adam.weight_decay);
}

// 1 - beta^step. Written that way, it would lose half of f32's digits for a beta near 1.
Tensor bias_correction(double beta, const Tensor& step) { return -expm1(step * std::log(beta)); }

Tensor next_value(const AdamW& adam, const Parameter& parameter, TrainingState& state) {
  const Tensor& gradient = parameter.gradient;
  Tensor& mean = state.at(kMean + parameter.path);
  Tensor& mean_square = state.at(kMeanSquare + parameter.path);
  mean = adam.beta1 * mean;
  mean += (1 - adam.beta1) * gradient;
  mean_square = adam.beta2 * mean_square;
  mean_square += (1 - adam.beta2) * gradient * gradient;

  const Tensor step = cast(state.at(kStep), gradient.dtype());
  const Tensor step_size = parameter.rate / bias_correction(adam.beta1, step);
  const Tensor correction = sqrt(bias_correction(adam.beta2, step));
  // The root has no derivative at 0, though the step has. The floor is far below any epsilon.
  const double floor = gradient.dtype() == f64 ? 0x1p-1022 : 0x1p-126;
  const Tensor direction = mean / (sqrt(maximum(mean_square, floor)) / correction + adam.epsilon);
  const Tensor decayed = parameter.value * (1 - parameter.rate * adam.weight_decay);
  return decayed - step_size * direction;
}

// Also checks the options and the parameters.
template <class Optimizer, class Leaf>
StateTypes state_types(const Optimizer& optimizer, const Leaves<Leaf>& params,
                       std::source_location location) {
  const Description description = describe(optimizer);
  const Caller caller = {description.name, location};
  check_options(caller, optimizer);
  StateTypes types;
  if (description.counts_steps) types[kStep] = {i64, {}};
  for (size_t i = 0; i < params.values.size(); ++i) {
    const std::string& path = params.paths[i];
    const TensorType& type = params.values[i].type();
    if (!is_float(type.dtype)) {
      caller.fail("params", path, " is ", to_string(type), ", but only floats can be trained.");
    }
    for (const char* buffer : description.buffers) {
      if (!types.emplace(buffer + path, TensorType{working_type(type.dtype), type.shape}).second) {
        caller.fail("two leaves have the path params", path, ". Rename a key that holds a dot.");
      }
    }
  }
  return types;
}

void check_gradients(const Call& call, const Leaves<Tensor>& params, const Leaves<Tensor>& grads) {
  check_same_paths(call, "params", params, "grads", grads);
  for (size_t i = 0; i < params.values.size(); ++i) {
    const TensorType& param = call.type_of(params.values[i]);
    const TensorType& gradient = call.type_of(grads.values[i]);
    if (!is_float(gradient.dtype) || gradient.shape != param.shape) {
      call.fail("grads", grads.paths[i], " is ", to_string(gradient),
                ", but must be floats in the shape of its parameter, ", to_string(param), ".");
    }
  }
}

}  // namespace

template <class Optimizer>
absl::StatusOr<std::map<std::string, Array>> FlatOptimizer<Optimizer>::initial_state(
    const Optimizer& optimizer, const Leaves<Array>& params, std::source_location location) {
  return guarded([&] {
    return tree_map([](const TensorType& type) { return value_or_throw(Array::zeros(type)); },
                    state_types(optimizer, params, location));
  });
}

template <class Optimizer>
TrainingState FlatOptimizer<Optimizer>::initial_state(const Optimizer& optimizer,
                                                      const Leaves<Tensor>& params,
                                                      std::source_location location) {
  const Call call(describe(optimizer).name, location);
  return tree_map([](const TensorType& type) { return zeros(type.shape, type.dtype); },
                  state_types(optimizer, params, location));
}

template <class Optimizer>
std::pair<std::vector<Tensor>, TrainingState> FlatOptimizer<Optimizer>::update(
    const Optimizer& optimizer, const Leaves<Tensor>& params, const Leaves<Tensor>& grads,
    const TrainingState& state, const Tensor& rate, std::source_location location) {
  const Description description = describe(optimizer);
  const Call call(description.name, location);
  check_gradients(call, params, grads);
  check_state(call, state, state_types(optimizer, params, location));
  if (!is_float(call.type_of(rate).dtype) || rate.rank() != 0) {
    call.fail("the learning rate is ", to_string(rate.type()), ", but must be a float scalar.");
  }

  const NameScope scope(description.name, location);
  const AutocastScope keep_types({.enabled = false});
  TrainingState next_state = state;
  if (description.counts_steps) next_state.at(kStep) += 1;
  Tensors next_params;
  for (size_t i = 0; i < params.values.size(); ++i) {
    const DType dtype = params.values[i].dtype();
    const DType working = working_type(dtype);
    const Parameter parameter = {params.paths[i], cast(params.values[i], working),
                                 cast(grads.values[i], working), cast(rate, working)};
    next_params.push_back(cast(next_value(optimizer, parameter, next_state), dtype));
  }
  return {std::move(next_params), std::move(next_state)};
}

template struct FlatOptimizer<Sgd>;
template struct FlatOptimizer<AdamW>;

}  // namespace plait::internal
