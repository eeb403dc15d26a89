// Trains several networks at once, each with its own learning rate, by mapping a whole AdamW step
// over stacked parameters. Checks that each ends up as if it had been trained alone.
#include <cmath>
#include <cstdio>
#include <exception>
#include <map>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "plait/examples/support.h"
#include "plait/plait.h"

namespace {

using namespace plait;
using examples::check;
using Params = std::map<std::string, Tensor>;
using Arrays = std::map<std::string, Array>;

constexpr int64_t kMembers = 4;
constexpr int64_t kHidden = 16;
constexpr int64_t kPoints = 64;
constexpr int kSteps = 200;
constexpr AdamW kOptimizer = {.weight_decay = 1e-3};

// These functions are written for one member. They use f64, so that the two ways of training
// agree to many digits, although they sum in different orders.

// How badly the network fits a parabola.
Tensor loss(const Params& p) {
  const Tensor x = unsqueeze(iota(kPoints, f64) * (4.0 / kPoints) - 2, 1);
  const Tensor hidden = tanh(linear(x, p.at("hidden.weight"), p.at("hidden.bias")));
  return mean(square(linear(hidden, p.at("head.weight")) - x * x));
}

TrainingState initial_state(const Params& params) { return kOptimizer.initial_state(params); }

std::pair<Params, TrainingState> train_step(const Params& params, const TrainingState& state,
                                            const Tensor& rate) {
  return kOptimizer.update(params, grad(loss)(params), state, rate);
}

Arrays stacked_params() {
  std::mt19937 random;
  const auto draw = [&](const Shape& shape, double deviation) {
    const TensorType type = {f64, shape};
    std::normal_distribution<double> normal(0, deviation);
    std::vector<double> values(type.num_elements());
    for (double& value : values) value = normal(random);
    return check(Array::from_values(type, values));
  };
  return {{"hidden.weight", draw({kMembers, kHidden, 1}, 1)},
          {"hidden.bias", draw({kMembers, kHidden}, 1)},
          {"head.weight", draw({kMembers, 1, kHidden}, 0.25)}};
}

Array member_of(const Array& stacked, int64_t member) {
  return check(jit([&](const Tensor& x) { return select(x, 0, member); })(stacked));
}

Arrays member_of(const Arrays& stacked, int64_t member) {
  return tree_map([&](const Array& leaf) { return member_of(leaf, member); }, stacked);
}

Arrays train(const auto& step, Arrays params, Arrays state, const Array& rate) {
  for (int i = 0; i < kSteps; ++i) std::tie(params, state) = check(step(params, state, rate));
  return params;
}

Tensor distance(const Params& a, const Params& b) {
  Tensor squares = zeros({}, f64);
  for (const auto& [name, leaf] : a) squares += sum(square(leaf - b.at(name)));
  return sqrt(squares);
}

double number(absl::StatusOr<Array> scalar) {
  return check(check(std::move(scalar)).to_vector<double>())[0];
}

bool members_train_as_if_alone() {
  const Arrays start = stacked_params();
  const Array rates = check(Array::from_values({f64, {kMembers}}, {0.01, 0.02, 0.03, 0.04}));
  const Arrays ensemble =
      train(jit(vmap(train_step)), start, check(jit(vmap(initial_state))(start)), rates);

  const auto single_step = jit(train_step);
  bool passed = true;
  for (int member = 0; member < kMembers; ++member) {
    const Arrays first = member_of(start, member);
    const Arrays together = member_of(ensemble, member);
    const Arrays alone =
        train(single_step, first, check(kOptimizer.initial_state(first)), member_of(rates, member));
    const double before = number(jit(loss)(first));
    const double after = number(jit(loss)(together));
    const double difference = number(jit(distance)(together, alone));
    std::printf("member %d: loss from %.3f to %.5f; %.1e away from training it alone\n", member,
                before, after, difference);
    passed = passed && after < before / 10 && difference < 1e-8;
  }
  return passed;
}

}  // namespace

int main() {
  try {
    if (members_train_as_if_alone()) return 0;
    std::fprintf(stderr, "A member did not learn, or differs from the one trained alone.\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
