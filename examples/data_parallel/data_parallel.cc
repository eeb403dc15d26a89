// One training step on several processes. It learns the same on any number that divides the batch:
//
//   tools/bazel build //examples/data_parallel
//   mpirun -n 4 bazel-bin/examples/data_parallel/data_parallel
#include <cstdio>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/examples/support.h"
#include "plait/plait.h"

namespace {

using namespace plait;
using examples::check;
using Tensors = std::vector<Tensor>;

constexpr int64_t kBatch = 96;
constexpr int64_t kFeatures = 8;
constexpr int64_t kHidden = 32;
constexpr int kSteps = 300;

Tensor loss(const Tensors& params, const Tensor& x) {
  const Tensor target = sin(sum(x, {1}, /*keep_axes=*/true) / 2);
  return mse_loss(matmul(tanh(matmul(x, params[0])), params[1]), target);
}

// Written for the whole batch, as for one process.
std::pair<Tensors, Tensor> train_step(const Tensors& params, const Tensor& x) {
  const auto [value, grads] = value_and_grad(loss)(params, x);
  const auto descend = [](const Tensor& p, const Tensor& g) { return p - 0.1 * g; };
  return {tree_map(descend, params, grads), value};
}

Tensors draw_params(const Tensor& key) {
  const Tensor keys = random_split(key);
  return {random_normal(select(keys, 0, 0), {kFeatures, kHidden}) / 4,
          random_normal(select(keys, 0, 1), {kHidden, 1}) / 8};
}

void train() {
  const Communicator job = check(Communicator::join());
  if (kBatch % job.ranks() != 0) throw std::runtime_error("the ranks must divide the batch of 96.");
  const CompileOptions options = {.device = job.device(), .communicator = job};
  const auto step =
      jit(data_parallel(train_step, {.ranks = job.ranks(), .in_axes = {none, 0}}), options);

  // A data loader would read only these rows.
  const auto draw_own_rows = [&](const Tensor& key) {
    const int64_t rows = kBatch / job.ranks();
    const Tensor batch = random_normal(key, {kBatch, kFeatures});
    return slice(batch, 0, job.rank() * rows, (job.rank() + 1) * rows);
  };
  const auto own_rows = jit(draw_own_rows, options);

  std::vector<Array> params = check(jit(draw_params, options)(make_key(0)));  // one seed for all
  double last_loss = 0;
  for (int i = 1; i <= kSteps; ++i) {
    Array value;
    std::tie(params, value) = check(step(params, check(own_rows(make_key(i)))));
    last_loss = check(value.to_vector<double>())[0];
    if (job.rank() == 0 && i % 100 == 0) std::printf("step %d: loss %.5f\n", i, last_loss);
  }
  if (!(last_loss < 0.1)) throw std::runtime_error("the model has not learnt.");
}

}  // namespace

int main() {
  try {
    train();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
