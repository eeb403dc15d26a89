// A physics-informed network. It solves Poisson's equation on the square [-1, 1]^2,
//
//   -laplacian(u) = 2 pi^2 sin(pi x) sin(pi y),  u = 0 on the boundary,
//
// from the equation alone, and compares the result with the solution sin(pi x) sin(pi y).
// A training step nests four transforms: grad of vmap of jvp of grad.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <numbers>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/examples/support.h"
#include "plait/plait.h"

namespace {

using namespace plait;
using examples::check;
using Tensors = std::vector<Tensor>;
using Arrays = std::vector<Array>;

constexpr double kPi = std::numbers::pi;
constexpr int64_t kWidth = 32;
constexpr int kSteps = 1500;
constexpr double kFirstLearningRate = 0.02;
constexpr double kAllowedError = 0.01;
constexpr AdamW kOptimizer = {.beta2 = 0.99, .weight_decay = 0};

// The network's value at one point. The last factor builds in the boundary condition.
Tensor solution(const Tensors& params, const Tensor& point) {
  const Tensor hidden = sin(linear(point, params[0], params[1]));
  const Tensor to_boundary = 1 - point * point;
  return matmul(params[2], hidden) * select(to_boundary, 0, 0) * select(to_boundary, 0, 1);
}

Tensor exact_solution(const Tensor& point) {
  const Tensor waves = sin(point * kPi);
  return select(waves, 0, 0) * select(waves, 0, 1);
}

// The trace of the Hessian: along each axis, the derivative of that part of the gradient.
Tensor laplacian(const Tensors& params, const Tensor& point) {
  const auto gradient = grad([&](const Tensor& at) { return solution(params, at); });
  Tensor total = zeros({});
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Tensor direction = cast(iota(2) == axis, f32);
    total += select(jvp(gradient, std::tuple(point), std::tuple(direction)).second, 0, axis);
  }
  return total;
}

// The centres of `side` by `side` cells, as [side * side, 2].
Tensor grid(int64_t side) {
  const Tensor x = broadcast_to((iota(side, f32) * 2 + 1) / side - 1, {side, side});
  return reshape(stack({x, swap_axes(x, 0, 1)}, -1), {-1, 2});
}

Tensor loss(const Tensors& params) {
  const auto residual = [&](const Tensor& point) {
    return laplacian(params, point) + exact_solution(point) * (2 * kPi * kPi);
  };
  return mean(square(vmap(residual)(grid(16))));
}

std::pair<Tensors, TrainingState> train_step(const Tensors& params, const TrainingState& state,
                                             const Tensor& rate) {
  return kOptimizer.update(params, grad(loss)(params), state, rate);
}

// On a finer grid than the training's.
Tensor largest_error(const Tensors& params) {
  const auto error = [&](const Tensor& point) {
    return solution(params, point) - exact_solution(point);
  };
  return amax(abs(vmap(error)(grid(50))));
}

Arrays initial_params() {
  std::mt19937 bits(1);
  const auto uniform_array = [&](const Shape& shape, double bound) {
    const TensorType type = {f32, shape};
    std::vector<double> values(type.num_elements());
    for (double& value : values) value = (std::ldexp(bits(), -31) - 1) * bound;
    return check(Array::from_values(type, values));
  };
  return {uniform_array({kWidth, 2}, 3), uniform_array({kWidth}, kPi),
          uniform_array({kWidth}, 0.1)};
}

double train() {
  Arrays params = initial_params();
  auto state = check(kOptimizer.initial_state(params));
  const auto step = jit(train_step);
  for (int i = 0; i < kSteps; ++i) {
    const double rate = kFirstLearningRate * (kSteps - i) / kSteps;
    const Array rate_array = check(Array::from_values({f32, {}}, {rate}));
    std::tie(params, state) = check(step(params, state, rate_array));
  }
  const Array error = check(jit(largest_error)(params));
  return check(error.to_vector<double>())[0];
}

}  // namespace

int main() {
  try {
    const double error = train();
    std::printf("Largest error after %d steps: %.5f\n", kSteps, error);
    if (error <= kAllowedError) return 0;
    std::fprintf(stderr, "That is above the allowed %g.\n", kAllowedError);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
