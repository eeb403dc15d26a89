#include "plait/tools/benchmark/models.h"

#include <array>

namespace plait::benchmark {
namespace {

constexpr std::array<int64_t, 9> kWidths = {64, 64, 64, 128, 128, 256, 256, 512, 512};
constexpr int64_t kVocabulary = 50304;  // GPT-2's 50257, padded to a multiple of 64

std::string block_name(size_t index) { return std::string("b").append(std::to_string(index)); }

}  // namespace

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

ParamTypes gpt2_params(int depth) {
  ParamTypes types = {{"wte", {f32, {kVocabulary, 768}}}, {"wpe", {f32, {1024, 768}}}};
  for (int i = 0; i < depth; ++i) {
    const std::string block = std::to_string(i);
    types.merge(layer(block + ".n1", {768}));
    types.merge(layer(block + ".qkv", {2304, 768}));
    types.merge(layer(block + ".out", {768, 768}));
    types.merge(layer(block + ".n2", {768}));
    types.merge(layer(block + ".up", {3072, 768}));
    types.merge(layer(block + ".down", {768, 3072}));
  }
  types.merge(layer("nf", {768}));
  return types;
}

Tensor gpt2(const Params& p, const Tensor& ids, int depth) {
  const int64_t n = ids.shape()[0];
  const int64_t t = ids.shape()[1];
  const auto norm = [&](const std::string& name, const Tensor& x) {
    return layer_norm(x, p.at(name + ".w"), p.at(name + ".b"));
  };
  Tensor x = embedding(p.at("wte"), ids) + slice(p.at("wpe"), 0, 0, t);
  for (int i = 0; i < depth; ++i) {
    const std::string block = std::to_string(i);
    const NameScope scope(block);
    const Tensor qkv = reshape(dense(p, block + ".qkv", norm(block + ".n1", x)), {n, t, 3, 12, 64});
    const auto heads = [&](int64_t part) { return swap_axes(select(qkv, 2, part), 1, 2); };
    const Tensor mixed = attention(heads(0), heads(1), heads(2), {.causal = true});
    x = x + dense(p, block + ".out", reshape(swap_axes(mixed, 1, 2), {n, t, 768}));
    x = x + dense(p, block + ".down", gelu_tanh(dense(p, block + ".up", norm(block + ".n2", x))));
  }
  return linear(norm("nf", x), p.at("wte"));
}

}  // namespace plait::benchmark
