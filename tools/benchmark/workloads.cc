#include "plait/tools/benchmark/workloads.h"

#include <array>
#include <cstdint>
#include <map>

#include "plait/plait.h"

namespace plait::benchmark {
namespace {

using Params = std::map<std::string, Tensor>;
using ParamTypes = std::map<std::string, TensorType>;

// A weight, and a bias for each index of its first axis.
ParamTypes layer(const std::string& name, const Shape& shape) {
  return {{name + ".w", {f32, shape}}, {name + ".b", {f32, {shape[0]}}}};
}

Tensor dense(const Params& p, const std::string& name, const Tensor& x) {
  return linear(x, p.at(name + ".w"), p.at(name + ".b"));
}

ParamTypes cnn_params() {
  ParamTypes types = layer("c1", {32, 1, 3, 3});
  types.merge(layer("c2", {64, 32, 3, 3}));
  types.merge(layer("f1", {128, 9216}));
  types.merge(layer("f2", {10, 128}));
  return types;
}

Tensor cnn(const Params& p, Tensor x) {
  x = relu(conv2d(x, p.at("c1.w"), p.at("c1.b")));
  x = max_pool2d(relu(conv2d(x, p.at("c2.w"), p.at("c2.b"))), 2);
  x = relu(dense(p, "f1", flatten(x, 1)));
  return dense(p, "f2", x);
}

// ResNet-18 for 32x32 images: a 3x3 stem, no first pooling, and group norm for batch norm.
constexpr std::array<int64_t, 9> kWidths = {64, 64, 64, 128, 128, 256, 256, 512, 512};

std::string block_name(size_t index) { return std::string("b").append(std::to_string(index)); }

ParamTypes resnet_params() {
  ParamTypes types = layer("fc", {10, 512});
  const auto add_unit = [&](const std::string& name, int64_t out, int64_t in, int64_t window) {
    types[name + ".w"] = {f32, {out, in, window, window}};
    types.merge(layer(name + ".n", {out}));
  };
  add_unit("stem", 64, 3, 3);
  for (size_t i = 0; i + 1 < kWidths.size(); ++i) {
    const int64_t in = kWidths[i];
    const int64_t out = kWidths[i + 1];
    add_unit(block_name(i) + ".1", out, in, 3);
    add_unit(block_name(i) + ".2", out, out, 3);
    if (in != out) add_unit(block_name(i) + ".s", out, in, 1);
  }
  return types;
}

Tensor resnet(const Params& p, Tensor x) {
  const auto unit = [&](const std::string& name, const Tensor& in, int64_t stride, int64_t pad) {
    const NameScope scope(name);
    const Tensor out = conv2d(in, p.at(name + ".w"), {.stride = stride, .padding = pad});
    return group_norm(out, 32, p.at(name + ".n.w"), p.at(name + ".n.b"));
  };
  x = relu(unit("stem", x, 1, 1));
  for (size_t i = 0; i + 1 < kWidths.size(); ++i) {
    const int64_t stride = kWidths[i + 1] / kWidths[i];
    const Tensor h = relu(unit(block_name(i) + ".1", x, stride, 1));
    const Tensor skip = stride == 1 ? x : unit(block_name(i) + ".s", x, 2, 0);
    x = relu(unit(block_name(i) + ".2", h, 1, 1) + skip);
  }
  return dense(p, "fc", mean(x, {2, 3}));
}

absl::StatusOr<Graph> per_sample(Tensor (*model)(const Params&, Tensor), const ParamTypes& params,
                                 const Shape& images, Variant variant) {
  const auto loss = [model](const Params& p, const Tensor& x, const Tensor& y) {
    return cross_entropy(model(p, unsqueeze(x, 0)), unsqueeze(y, 0));
  };
  const auto low = autocast(loss, {.dtype = bf16, .enabled = variant.autocast});
  return capture(vmap(grad(low), {.in_axes = {none, 0, 0}}), named("params", params),
                 named("x", TensorType{f32, images}), named("y", TensorType{i64, {images[0]}}));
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
  return per_sample(cnn, cnn_params(), {variant.small ? 2 : 256, 1, 28, 28}, variant);
}

absl::StatusOr<Graph> resnet_per_sample(Variant variant) {
  return per_sample(resnet, resnet_params(), {variant.small ? 2 : 128, 3, 32, 32}, variant);
}

}  // namespace

std::vector<Workload> workloads() {
  return {{"tiny_matmul", tiny_matmul},
          {"conv_grad", conv_grad},
          {"cnn_per_sample", cnn_per_sample},
          {"resnet_per_sample", resnet_per_sample}};
}

}  // namespace plait::benchmark
