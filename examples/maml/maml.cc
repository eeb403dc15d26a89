// Second-order MAML on sine regression: learns parameters from which one gradient step on a few
// points fits a new sine wave. Checks that this step helps on waves that training never saw.
#include <cmath>
#include <cstdio>
#include <exception>
#include <map>
#include <numbers>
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

constexpr int64_t kHidden = 40;
constexpr int64_t kPoints = 10;
constexpr int64_t kTasksPerStep = 16;
constexpr int64_t kHeldOutTasks = 500;
constexpr int kSteps = 2000;
constexpr double kInnerRate = 0.01;
constexpr double kOuterRate = 0.003;
constexpr AdamW kOptimizer = {.weight_decay = 0};

// A task is a wave with two sets of points: "support" to adapt on, and "query" to be judged on.
using Task = std::map<std::string, Tensor>;

Tensor error_on(const Params& p, const Task& task, const std::string& points) {
  const Tensor& x = task.at(points);
  Tensor hidden = relu(linear(x, p.at("first.weight"), p.at("first.bias")));
  hidden = relu(linear(hidden, p.at("second.weight"), p.at("second.bias")));
  const Tensor prediction = linear(hidden, p.at("head.weight"), p.at("head.bias"));
  return mean(square(prediction - task.at("amplitude") * sin(x + task.at("phase"))));
}

Tensor unadapted_error(const Params& params, const Task& task) {
  return error_on(params, task, "query");
}

Tensor adapted_error(const Params& params, const Task& task) {
  const Params grads = grad([&](const Params& p) { return error_on(p, task, "support"); })(params);
  const auto descend = [](const Tensor& p, const Tensor& g) { return p - kInnerRate * g; };
  return error_on(tree_map(descend, params, grads), task, "query");
}

auto mean_over_tasks(Tensor (*error)(const Params&, const Task&)) {
  return [=](const Params& params, const Task& tasks) {
    return mean(vmap(error, {.in_axes = {none, 0}})(params, tasks));
  };
}

// The outer grad differentiates through the inner one.
std::pair<Params, TrainingState> train_step(const Params& params, const TrainingState& state,
                                            const Task& tasks, const Tensor& rate) {
  const Params grads = grad(mean_over_tasks(adapted_error))(params, tasks);
  return kOptimizer.update(params, grads, state, rate);
}

Array draw(std::mt19937& random, const Shape& shape, double low, double high) {
  const TensorType type = {f32, shape};
  std::uniform_real_distribution<double> distribution(low, high);
  std::vector<double> values(type.num_elements());
  for (double& value : values) value = distribution(random);
  return check(Array::from_values(type, values));
}

Arrays initial_params(std::mt19937& random) {
  Arrays params;
  const auto add_layer = [&](const std::string& name, int64_t in, int64_t out) {
    const double bound = 1 / std::sqrt(static_cast<double>(in));
    params[name + ".weight"] = draw(random, {out, in}, -bound, bound);
    params[name + ".bias"] = draw(random, {out}, -bound, bound);
  };
  add_layer("first", 1, kHidden);
  add_layer("second", kHidden, kHidden);
  add_layer("head", kHidden, 1);
  return params;
}

Arrays draw_tasks(std::mt19937& random, int64_t count) {
  return {{"amplitude", draw(random, {count}, 0.1, 5)},
          {"phase", draw(random, {count}, 0, std::numbers::pi)},
          {"support", draw(random, {count, kPoints, 1}, -5, 5)},
          {"query", draw(random, {count, kPoints, 1}, -5, 5)}};
}

bool adaptation_helps() {
  std::mt19937 random;
  Arrays params = initial_params(random);
  Arrays state = check(kOptimizer.initial_state(params));
  const auto step = jit(train_step);
  for (int i = 0; i < kSteps; ++i) {
    const Array rate = check(Array::from_values({f32, {}}, {kOuterRate * (kSteps - i) / kSteps}));
    std::tie(params, state) = check(step(params, state, draw_tasks(random, kTasksPerStep), rate));
  }

  const Arrays held_out = draw_tasks(random, kHeldOutTasks);
  const auto measure = [&](auto error) {
    const Array result = check(jit(mean_over_tasks(error))(params, held_out));
    return check(result.to_vector<double>())[0];
  };
  const double before = measure(unadapted_error);
  const double after = measure(adapted_error);
  std::printf("Mean squared error on new waves: %.2f, and %.2f after one step\n", before, after);
  return after < before / 2;
}

}  // namespace

int main() {
  try {
    if (adaptation_helps()) return 0;
    std::fprintf(stderr, "The step should have halved the error.\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
