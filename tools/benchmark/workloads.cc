#include "plait/tools/benchmark/workloads.h"

#include <array>
#include <cstdint>
#include <functional>

#include "plait/plait.h"
#include "plait/tools/benchmark/models.h"

namespace plait::benchmark {
namespace {

// From parameters, inputs and labels to a loss, or to gradients.
using Loss = std::function<Tensor(const Params&, const Tensor&, const Tensor&)>;
using Gradients = std::function<Params(const Params&, const Tensor&, const Tensor&)>;

// A model and a batch to classify.
struct Task {
  std::function<Tensor(const Params&, const Tensor&)> model;
  ParamTypes params;
  TensorType inputs;
  TensorType labels;
};

Task cnn_task(int64_t batch) {
  return {cnn, cnn_params(), {f32, {batch, 1, 28, 28}}, {i64, {batch}}};
}

Task resnet_task(int64_t batch) {
  return {resnet, resnet_params(), {f32, {batch, 3, 32, 32}}, {i64, {batch}}};
}

Task gpt2_task(Variant variant, int64_t batch, int64_t length) {
  const int depth = variant.small ? 1 : 12;
  const TensorType tokens = {i64, variant.small ? Shape{2, 8} : Shape{batch, length}};
  const auto model = [depth](const Params& p, const Tensor& ids) { return gpt2(p, ids, depth); };
  return {model, gpt2_params(depth), tokens, tokens};
}

Gradients gradients(const Loss& loss, Variant variant) {
  return grad(autocast(loss, {.dtype = bf16, .enabled = variant.autocast}));
}

Gradients over_batch(const Task& task, Variant variant) {
  const auto loss = [model = task.model](const Params& p, const Tensor& x, const Tensor& y) {
    return cross_entropy(model(p, x), y);
  };
  return gradients(loss, variant);
}

Gradients per_sample(const Task& task, Variant variant) {
  const auto loss = [model = task.model](const Params& p, const Tensor& x, const Tensor& y) {
    return cross_entropy(model(p, unsqueeze(x, 0)), unsqueeze(y, 0));
  };
  return vmap(gradients(loss, variant), {.in_axes = {none, 0, 0}});
}

// The heart of DP-SGD: clips each sample's gradient to norm 1, and sums over the batch.
Gradients clipped_sum(const Task& task, Variant variant) {
  return [each = per_sample(task, variant)](const Params& p, const Tensor& x, const Tensor& y) {
    const Params samples = each(p, x, y);
    Tensor squares = zeros({x.shape()[0]});
    for (const auto& [name, g] : samples) squares = squares + sum(flatten(g * g, 1), 1);
    const Tensor scale = minimum(1 / (sqrt(squares) + 1e-6), 1);
    const auto weighted_sum = [&](const Tensor& g) {
      Shape shape(g.shape().size(), 1);
      shape[0] = -1;
      return sum(g * reshape(scale, shape), 0);
    };
    return tree_map(weighted_sum, samples);
  };
}

absl::StatusOr<Graph> capture_task(Gradients (*method)(const Task&, Variant), const Task& task,
                                   Variant variant) {
  return capture(method(task, variant), named("params", task.params), named("x", task.inputs),
                 named("y", task.labels));
}

absl::StatusOr<Graph> tiny_matmul(Variant variant) {
  const auto loss = [](const Tensor& x, const Tensor& y) { return sum(matmul(x, y)); };
  return capture(vmap(grad(autocast(loss, {.dtype = f16, .enabled = variant.autocast}))),
                 named("x", TensorType{f32, {4, 12, 5}}), named("y", TensorType{f32, {4, 5, 12}}));
}

absl::StatusOr<Graph> conv_grad(Variant variant) {
  const auto loss = [](const Tensor& x, const Tensor& w, const Tensor& b) {
    return sum(tanh(conv2d(x, w, b, {.stride = 2})));
  };
  return capture(grad<0, 1, 2>(autocast(loss, {.dtype = f16, .enabled = variant.autocast})),
                 named("x", TensorType{f32, {variant.small ? 2 : 20, 16, 50, 100}}),
                 named("w", TensorType{f32, {33, 16, 3, 3}}), named("b", TensorType{f32, {33}}));
}

absl::StatusOr<Graph> cnn_per_sample(Variant variant) {
  return capture_task(per_sample, cnn_task(variant.small ? 2 : 256), variant);
}

absl::StatusOr<Graph> resnet_per_sample(Variant variant) {
  return capture_task(per_sample, resnet_task(variant.small ? 2 : 128), variant);
}

absl::StatusOr<Graph> resnet_clipped(Variant variant) {
  return capture_task(clipped_sum, resnet_task(variant.small ? 2 : 256), variant);
}

absl::StatusOr<Graph> resnet_unclipped(Variant variant) {
  return capture_task(over_batch, resnet_task(variant.small ? 2 : 256), variant);
}

absl::StatusOr<Graph> gpt2_grad(Variant variant) {
  return capture_task(over_batch, gpt2_task(variant, 8, 1024), variant);
}

absl::StatusOr<Graph> gpt2_clipped(Variant variant) {
  return capture_task(clipped_sum, gpt2_task(variant, 32, 128), variant);
}

absl::StatusOr<Graph> gpt2_clipped_1024(Variant variant) {
  return capture_task(clipped_sum, gpt2_task(variant, 8, 1024), variant);
}

absl::StatusOr<Graph> gpt2_unclipped(Variant variant) {
  return capture_task(over_batch, gpt2_task(variant, 32, 128), variant);
}

// The gradients of 64 MLPs on one shared batch.
absl::StatusOr<Graph> ensemble(Variant variant) {
  const auto mlp = [](const Params& p, const Tensor& x) {
    return dense(p, "3", gelu_tanh(dense(p, "2", gelu_tanh(dense(p, "1", x)))));
  };
  ParamTypes params = layer("1", {256, 784});
  params.merge(layer("2", {256, 256}));
  params.merge(layer("3", {10, 256}));
  for (auto& [name, type] : params) type.shape.insert(type.shape.begin(), variant.small ? 2 : 64);
  const auto per_member = [](const Task& task, Variant of) -> Gradients {
    return vmap(over_batch(task, of), {.in_axes = {0, none, none}});
  };
  return capture_task(per_member, {mlp, params, {f32, {256, 784}}, {i64, {256}}}, variant);
}

// Third order in f32: the gradient of a Poisson residual, with the Laplacian by jvp of grad.
absl::StatusOr<Graph> pinn(Variant variant) {
  const auto u = [](const Params& p, Tensor x) {
    for (int i = 0; i < 4; ++i) x = tanh(dense(p, std::to_string(i), x));
    return sum(dense(p, "4", x));
  };
  const auto laplacian = [&](const Params& p, const Tensor& x, const Tensor& axes) {
    const auto slope = [&](const Tensor& at) { return grad<1>(u)(p, at); };
    const auto curvature = [&](const Tensor& axis) {
      return sum(jvp(slope, std::tuple(x), std::tuple(axis)).second * axis);
    };
    return sum(vmap(curvature)(axes));
  };
  const auto loss = [&](const Params& p, const Tensor& x, const Tensor& source,
                        const Tensor& axes) {
    return mean(square(vmap(laplacian, {.in_axes = {none, 0, none}})(p, x, axes) - source));
  };
  constexpr std::array<int64_t, 6> kSizes = {2, 64, 64, 64, 64, 1};
  ParamTypes params;
  for (int i = 0; i < 5; ++i) params.merge(layer(std::to_string(i), {kSizes[i + 1], kSizes[i]}));
  const int64_t points = variant.small ? 8 : 16384;
  return capture(grad(loss), named("params", params), named("x", TensorType{f32, {points, 2}}),
                 named("source", TensorType{f32, {points}}),
                 named("axes", TensorType{f32, {2, 2}}));
}

}  // namespace

std::vector<Workload> workloads() {
  return {{"tiny_matmul", tiny_matmul},
          {"conv_grad", conv_grad},
          {"cnn_per_sample", cnn_per_sample},
          {"resnet_per_sample", resnet_per_sample},
          {"resnet_clipped", resnet_clipped},
          {"resnet_unclipped", resnet_unclipped},
          {"gpt2_grad", gpt2_grad},
          {"gpt2_clipped", gpt2_clipped},
          {"gpt2_clipped_1024", gpt2_clipped_1024},
          {"gpt2_unclipped", gpt2_unclipped},
          {"ensemble", ensemble},
          {"pinn", pinn}};
}

Workload find_workload(const std::string& name) {
  std::string names;
  for (const Workload& workload : workloads()) {
    if (workload.name == name) return workload;
    names += (names.empty() ? "" : ", ") + workload.name;
  }
  throw Error("there is no workload " + name + ". Choose from " + names + ".");
}

}  // namespace plait::benchmark
