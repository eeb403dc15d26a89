#include <limits>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Params = std::map<std::string, Tensor>;
using ArrayMap = std::map<std::string, Array>;
using Step = std::function<std::pair<Params, TrainingState>(const Params&, const TrainingState&,
                                                            const Tensor&)>;

Array scalar(double value) { return floats({}, {value}); }

Tensor cubic(const Params& p) { return sum(p.at("w") * p.at("w")) * p.at("c"); }

ArrayMap start(DType dtype) {
  return {{"c", make_array({dtype, {}}, {0.5})}, {"w", make_array({dtype, {2}}, {1, -2})}};
}

template <class Optimizer>
Step step_of(const Optimizer& optimizer) {
  return [=](const Params& params, const TrainingState& state, const Tensor& rate) {
    return optimizer.update(params, grad(cubic)(params), state, rate);
  };
}

class Training : public BackendTest {
 protected:
  static ArrayMap after_three_steps(const Step& step, ArrayMap params, ArrayMap state) {
    int captures = 0;
    const Step counted = [&](const auto&... arguments) {
      ++captures;
      return step(arguments...);
    };
    const auto compiled = jit(counted, {.device = device()});
    for (const double rate : {0.125, 0.0625, 0.25}) {
      std::tie(params, state) = value_of(compiled(params, state, scalar(rate)));
    }
    EXPECT_EQ(captures, 1);
    return params;
  }

  template <class Optimizer>
  static void expect_result(const Optimizer& optimizer, double c, const std::vector<double>& w) {
    for (const DType dtype : {f64, f32}) {
      const ArrayMap params = after_three_steps(step_of(optimizer), start(dtype),
                                                value_of(optimizer.initial_state(start(dtype))));
      EXPECT_TRUE(is_close(params.at("c"), make_array({dtype, {}}, {c})));
      EXPECT_TRUE(is_close(params.at("w"), make_array({dtype, {2}}, w)));
    }
  }
};

// The next two have the values of torch.optim in float64.

TEST_P(Training, SgdMatchesPyTorch) {
  expect_result(Sgd{}, -1.3514299392700195, {1.0505247116088867, -2.1010494232177734});
  expect_result(Sgd{.momentum = 0.9, .weight_decay = 0.1}, -3.3062348481416706,
                {0.8597562565326691, -1.7195125130653381});
  expect_result(Sgd{.momentum = 0.9, .nesterov = true, .weight_decay = 0.1}, -4.177789812719027,
                {1.7151113675435283, -3.4302227350870567});
}

TEST_P(Training, AdamWMatchesPyTorch) {
  expect_result(AdamW{}, 0.06463988063690873, {0.5760099997828777, -1.5675756910523104});
  expect_result(AdamW{.beta1 = 0, .beta2 = 0.5, .epsilon = 0.1, .weight_decay = 0.2},
                0.06287081712384873, {0.5969138624429065, -1.4821629555562716});
}

// `jit` compiles only what it has just captured.
TEST_P(Training, ANewRateOrKeyCompilesNothing) {
  int captures = 0;
  const auto noisy_step = [&](const Tensor& w, const Tensor& rate, const Tensor& key) {
    ++captures;
    return Sgd{}.update(w, random_uniform(key, w.shape()), {}, rate).first;
  };
  const auto step = jit(noisy_step, {.device = device(), .donate = {{"arg0", "out"}}});
  const auto draws = [](const Tensor& key) { return random_uniform(key, {4}); };
  Array w = filled_array({f32, {4}}, 0);
  std::vector<double> expected(4);
  for (const auto& [rate, seed] : {std::pair(1.0, 1), {0.5, 1}, {0.5, 2}, {2.0, 3}}) {
    w = value_of(step(w, scalar(rate), make_key(seed)));
    const std::vector<double> noise = values_of(run_on(reference(), draws, make_key(seed))[0]);
    for (size_t i = 0; i < noise.size(); ++i) expected[i] -= rate * noise[i];
    EXPECT_TRUE(is_close(w, floats({4}, expected)));
  }
  EXPECT_EQ(captures, 1);
}

// In f16, the square of this gradient is 0 and so is epsilon.
TEST_P(Training, HalfParametersAreUpdatedInF32) {
  const AdamW adam = {.weight_decay = 0};
  const auto step = [&](const Tensor& w, const Tensor& g) {
    return adam.update(w, g, adam.initial_state(w), full({}, 0.25));
  };
  const Arrays result =
      run(autocast(step, {.policy = {.overrides = {{"multiply", CastClass::lower}}}}),
          make_array({f16, {2}}, {1, 1}), make_array({f16, {2}}, {1e-4, 0}));
  EXPECT_TRUE(holds(result[0], {f16, {2}}, {0.75, 1}));
  EXPECT_EQ(result[1].dtype(), f32);
}

TEST_P(Training, AStepCanBeMappedAndDifferentiated) {
  const Sgd sgd = {.momentum = 0.5};
  const auto loss_after_step = [&](const Tensor& rate) {
    const Tensor w = full({}, 3);
    return square(sgd.update(w, full({}, 2), sgd.initial_state(w), rate).first);
  };
  // The derivative of (3 - 2 rate)^2.
  EXPECT_TRUE(holds(run(vmap(grad(loss_after_step)), floats({2}, {1, 2}))[0], {f32, {2}}, {-4, 4}));
}

TEST_P(Training, LossScalingSkipsOverflowsAndKeepsSmallGradients) {
  const AdamW adam = {.beta1 = 0, .epsilon = 0, .weight_decay = 0};
  const LossScaler scaler = {.growth_interval = 2};
  const auto train = [&](const Tensor& w, const TrainingState& moments,
                         const TrainingState& scaling, const Tensor& factor) {
    const auto loss = [&](const Tensor& v) {
      const AutocastScope scope(f16);
      return scaler.scale(sum(matmul(ones({1, 1}), v)) * factor, scaling);
    };
    const Tensor gradient = scaler.unscale(grad(loss)(w), scaling);
    return scaler.update_if_finite(gradient, adam.update(w, gradient, moments, ones({})),
                                   std::pair(w, moments), scaling);
  };
  const auto step = jit(train, {.device = device()});
  const Array first = floats({1}, {8});
  std::pair trained(first, value_of(adam.initial_state(first)));
  ArrayMap scaling = value_of(scaler.initial_state());

  struct Expected {
    double factor;
    double scale;
    double steps;
    double last_gradient;
    bool skipped = false;
  };
  constexpr double kTiny = 0x1p-30;  // 0 in f16
  for (const Expected& expected :
       std::vector<Expected>{{1, 32768, 0, 0, true},  // 65536 overflows f16
                             {kTiny, 32768, 1, kTiny},
                             {std::numeric_limits<double>::quiet_NaN(), 16384, 1, kTiny, true},
                             {1, 16384, 2, 1},
                             {1, 32768, 3, 1},
                             {1, 32768, 4, 1}}) {
    const Array before = trained.first;
    std::tie(trained, scaling) =
        value_of(step(before, trained.second, scaling, scalar(expected.factor)));
    EXPECT_TRUE(holds(scaling.at("scale"), {f32, {}}, {expected.scale}));
    EXPECT_TRUE(holds(trained.second.at("step"), {i64, {}}, {expected.steps}));
    EXPECT_TRUE(holds(trained.second.at("exp_avg"), {f32, {1}}, {expected.last_gradient}));
    EXPECT_EQ(static_cast<bool>(is_identical(trained.first, before)), expected.skipped);
  }
}

TEST_P(Training, TheScaleStaysPositiveAndFinite) {
  const LossScaler scaler = {.growth_interval = 1};
  const auto next_scale = [&](const Tensor& scale, const Tensor& g) {
    const TrainingState state = {{"scale", scale}, {"finite_steps", zeros({}, i64)}};
    return scaler.update_if_finite(g, g, g, state).second.at("scale");
  };
  const Array grads = floats({3}, {std::numeric_limits<double>::infinity(), 1, 1});
  EXPECT_TRUE(holds(run(vmap(next_scale), floats({3}, {0x1p-126, 0x1p127, 4}), grads)[0],
                    {f32, {3}}, {0x1p-126, 0x1p127, 8}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Training);

Params params_of(const Shape& shape, DType dtype = f32) { return {{"w", zeros(shape, dtype)}}; }

TEST(TrainingGraph, AnUpdateHasTheScopeOfItsOptimizer) {
  const auto step = [](const Tensor& w, const Tensor& rate) {
    const NameScope scope("step");
    const Params params = {{"w", w}};
    return tanh(AdamW{}.update(params, params, AdamW{}.initial_state(params), rate).first.at("w"));
  };
  const Graph graph = value_of(capture(step, TensorType{f32, {3}}, TensorType{f32, {}}));
  std::map<std::string, std::string> scopes;
  for (const NodeView& node : GraphView(graph).nodes()) scopes[node.op()] = node.scope();
  EXPECT_EQ(scopes["sqrt"], "step/AdamW");
  EXPECT_EQ(scopes["tanh"], "step");
}

TEST(BadTraining, Optimizers) {
  const auto p = [] { return params_of({2}); };
  const Sgd sgd;
  const AdamW adam;
  EXPECT_REJECTED(sgd.update(p(), params_of({3}), {}, ones({})), "Sgd:", "grads.w", "f32[3]");
  EXPECT_REJECTED(sgd.update(p(), Params{}, {}, ones({})), "Sgd:", "params.w", "nothing");
  EXPECT_REJECTED(sgd.update(p(), p(), {}, ones({2})), "Sgd:", "learning rate", "f32[2]");
  EXPECT_REJECTED(sgd.update(p(), p(), p(), ones({})), "Sgd:", "unknown \"w\"");
  EXPECT_REJECTED(adam.update(p(), p(), {}, ones({})), "AdamW:", "lacks \"exp_avg.w\"");
  const auto other_state = [&] { return adam.initial_state(params_of({3})); };
  EXPECT_REJECTED(adam.update(p(), p(), other_state(), ones({})), "AdamW:", "f32[3]", "f32[2]");
  EXPECT_REJECTED(adam.initial_state(params_of({2}, i32)), "AdamW:", "params.w", "i32[2]");
  EXPECT_REJECTED(Sgd{.nesterov = true}.initial_state(p()), "Sgd:", "momentum is 0");
  EXPECT_TRUE(fails_here(AdamW{.beta2 = 1}.initial_state(start(f32)).status(), {"beta2 is 1"}));
}

TEST(BadTraining, LossScaler) {
  const LossScaler scaler;
  const auto p = [] { return params_of({2}); };
  const auto s = [] { return TrainingState{{"scale", ones({})}, {"finite_steps", ones({}, i64)}}; };
  EXPECT_REJECTED(scaler.scale(ones({}), {}), "LossScaler:", "lacks");
  EXPECT_REJECTED(scaler.unscale(params_of({2}, i32), s()), "LossScaler:", "grads.w", "i32[2]");
  EXPECT_REJECTED(scaler.update_if_finite(p(), p(), params_of({}), s()), "f32[2]", "previous.w");
  EXPECT_REJECTED(scaler.update_if_finite(p(), p(), Params{}, s()), "updated.w", "nothing");
  const LossScaler stuck = {.initial_scale = 0};
  EXPECT_TRUE(fails_here(stuck.initial_state().status(), {"initial_scale is 0"}));
}

// From a state of zeros, the step is rate * g / (|g| + epsilon).
TEST_P(Training, AdamWHasADerivativeAtAGradientOfZero) {
  const auto stepped = [](const Tensor& gradient) {
    const AdamW adam = {.epsilon = 0.5};
    const Tensor w = ones_like(gradient);
    return sum(adam.update(w, gradient, adam.initial_state(w), full({}, 0.25, f32)).first);
  };
  for (const DType dtype : {f32, f64}) {
    EXPECT_TRUE(is_within(run(grad(stepped), make_array({dtype, {3}}, {0, 1e-30, 0.5}))[0],
                          make_array({dtype, {3}}, {-0.5, -0.5, -0.125}), 1e-5, 1e-5));
  }
}

}  // namespace
}  // namespace plait::test
