#include "plait/tests/golden/models.h"

#include <cmath>
#include <vector>

#include "plait/tests/support/arrays.h"

namespace plait::test {
namespace {

std::map<std::string, Array> random_params(const std::map<std::string, Shape>& shapes) {
  std::map<std::string, Array> params;
  for (const auto& [name, shape] : shapes) {
    const TensorType type = {f32, shape};
    const int64_t fan_in = type.num_elements() / shape[0];
    const double bound = std::sqrt(2.0 / static_cast<double>(fan_in));
    params.emplace(name, random_array(type, params.size() + 1, -bound, bound));
  }
  return params;
}

// Causal self-attention from `packed` [tokens, 3 * width] to [tokens, width].
Tensor self_attention(const Tensor& packed, int64_t heads) {
  const int64_t tokens = packed.shape()[0];
  const Tensor parts = transpose(reshape(packed, {tokens, 3, heads, -1}), {1, 2, 0, 3});
  const Tensor q = select(parts, 0, 0);
  const Tensor k = select(parts, 0, 1);
  const Tensor v = select(parts, 0, 2);
  return reshape(swap_axes(attention(q, k, v, {.causal = true}), 0, 1), {tokens, -1});
}

Tensor transformer_block(const Params& p, const std::string& block, Tensor x) {
  const NameScope block_scope(block);
  const auto norm = [&](const std::string& name, const Tensor& h) {
    return layer_norm(h, p.at(block + name + ".w"), p.at(block + name + ".b"));
  };
  const auto dense = [&](const std::string& name, const Tensor& h) {
    return linear(h, p.at(block + name + ".w"), p.at(block + name + ".b"));
  };
  {
    const NameScope scope("attention");
    x = x + dense(".proj", self_attention(dense(".qkv", norm(".ln1", x)), 2));
  }
  const NameScope scope("mlp");
  return x + dense(".down", gelu_tanh(dense(".up", norm(".ln2", x))));
}

}  // namespace

Model convolution_model() {
  const auto loss = [](const Params& p, const Tensor& x) {
    const Tensor y = conv2d(x, p.at("w"), p.at("b"));
    return sum(y * y);
  };
  return {loss, random_params({{"w", {3, 2, 2, 2}}, {"b", {3}}}), {1, 2, 4, 4}};
}

Model mlp_model() {
  const auto loss = [](const Params& p, const Tensor& x) {
    return logsumexp(linear(tanh(linear(x, p.at("w1"), p.at("b1"))), p.at("w2")));
  };
  return {loss, random_params({{"w1", {6, 5}}, {"b1", {6}}, {"w2", {3, 6}}}), {5}};
}

Model attention_model() {
  const auto loss = [](const Params& p, const Tensor& x) {
    const Tensor y = x + linear(self_attention(linear(x, p.at("qkv")), 2), p.at("proj"));
    return sum(y * y);
  };
  return {loss, random_params({{"qkv", {18, 6}}, {"proj", {6, 6}}}), {5, 6}};
}

Model transformer(int64_t layers) {
  constexpr int64_t kWidth = 64;
  const std::map<std::string, Shape> weights = {
      {".ln1", {kWidth}}, {".qkv", {3 * kWidth, kWidth}}, {".proj", {kWidth, kWidth}},
      {".ln2", {kWidth}}, {".up", {4 * kWidth, kWidth}},  {".down", {kWidth, 4 * kWidth}}};
  std::vector<std::string> blocks;
  std::map<std::string, Shape> shapes;
  for (int64_t i = 0; i < layers; ++i) {
    blocks.push_back("block" + std::to_string(i));
    for (const auto& [name, shape] : weights) {
      shapes[blocks.back() + name + ".w"] = shape;
      shapes[blocks.back() + name + ".b"] = {shape[0]};
    }
  }
  const auto loss = [blocks](const Params& p, const Tensor& x) {
    Tensor h = x;
    for (const std::string& block : blocks) h = transformer_block(p, block, h);
    return sum(h * h);
  };
  return {loss, random_params(shapes), {16, kWidth}};
}

Model resnet_block() {
  constexpr int64_t kChannels = 32;
  const auto loss = [](const Params& p, const Tensor& x) {
    const auto layer = [&](const std::string& name, const Tensor& h) {
      const Tensor y = conv2d(h, p.at("conv" + name), {.padding = 1});
      return group_norm(y, 4, p.at("scale" + name), p.at("shift" + name));
    };
    const Tensor y = relu(x + layer("2", relu(layer("1", x))));
    return sum(y * y);
  };
  std::map<std::string, Shape> shapes;
  for (const std::string name : {"1", "2"}) {
    shapes["conv" + name] = {kChannels, kChannels, 3, 3};
    shapes["scale" + name] = shapes["shift" + name] = {kChannels};
  }
  return {loss, random_params(shapes), {2, kChannels, 8, 8}};
}

}  // namespace plait::test
