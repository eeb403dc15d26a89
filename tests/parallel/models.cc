#include "plait/tests/parallel/models.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "plait/graph/core/buffer.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using Tree = std::map<std::string, Tensor>;
using ArrayTree = std::map<std::string, Array>;
using Update = std::function<std::pair<Tree, Tensor>(const Tree&, const Tree&, const Tensor&)>;

constexpr int64_t kBatch = 8;
constexpr int64_t kWords = 11;
constexpr int64_t kTokens = 5;
constexpr int64_t kWidth = 16;
constexpr int kSteps = 3;

TrainingStep step_of(const Update& update, const std::map<std::string, Shape>& shapes,
                     const ArrayTree& batch, double scale = 0.5) {
  ArrayTree params;
  for (const auto& [name, shape] : shapes) {
    params.emplace(name, random_array({f32, shape}, 10 + params.size(), -scale, scale));
  }
  TrainingStep step = {.graph = value_of(capture(update, params, batch, make_key(0))),
                       .parameters = params.size()};
  for (const auto& [name, array] : params) step.inputs.push_back(array);
  for (const auto& [name, array] : batch) {
    step.inputs.push_back(array);
    step.axes["arg1." + name] = 0;
  }
  step.inputs.push_back(make_key(0));
  return step;
}

Tree descended(const Tree& params, const Tree& grads) {
  return tree_map([](const Tensor& p, const Tensor& g) { return p - 0.1 * g; }, params, grads);
}

Tensor total_norm(const Tree& tree) {
  Tensor squares = zeros({});
  for (const Tensor& leaf : tree_leaves(tree)) squares += sum(square(leaf));
  return sqrt(squares);
}

// For one text or a batch.
Tensor text_loss(const Tree& params, const Tree& batch) {
  const Tensor x = take(params.at("embedding"), 0, batch.at("words"));
  const Tensor h = layer_norm(x, params.at("scale"), params.at("shift"));
  const Tensor heads = unsqueeze(linear(h, params.at("mix"), params.at("bias")), -3);
  const Tensor mixed = x + gelu(squeeze(attention(heads, heads, heads), {-3}));
  return cross_entropy(linear(mixed, params.at("embedding")), batch.at("next"));
}

TrainingStep text_step_of(const Update& update) {
  const TensorType words = {i64, {kBatch, kTokens}};
  return step_of(
      update,
      {{"embedding", {kWords, kWidth}},
       {"scale", {kWidth}},
       {"shift", {kWidth}},
       {"mix", {kWidth, kWidth}},
       {"bias", {kWidth}}},
      {{"words", random_array(words, 1, 0, kWords)}, {"next", random_array(words, 2, 0, kWords)}});
}

::testing::AssertionResult is_same_on_all_ranks(const Arrays& arrays,
                                                const CompileOptions& options) {
  const int ranks = options.communicator.ranks();
  const auto gather = [&](const Tensor& x) { return all_gather(unsqueeze(x, 0), ranks); };
  for (const Array& own : arrays) {
    const Array all =
        run_graph(value_of(capture(gather, own)), {own},
                  {.device = options.device, .communicator = options.communicator})[0];
    if (!internal::same_bits(shard_of(all, 0, 0, ranks), shard_of(all, 0, ranks - 1, ranks))) {
      return ::testing::AssertionFailure() << "the ranks' parameters have drifted apart";
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

TrainingStep image_step() {
  const auto update = [](const Tree& params, const Tree& batch, const Tensor& key) {
    const auto loss = [&](const Tree& p) {
      const Tensor maps = batch_norm_train(conv2d(batch.at("images"), p.at("filters")), zeros({4}),
                                           ones({4}), p.at("scale"), p.at("shift"))
                              .output;
      const Tensor features = dropout(flatten(avg_pool2d(tanh(maps), 2), 1), 0.25, key);
      return cross_entropy(linear(features, p.at("head"), p.at("bias")), batch.at("labels"));
    };
    const auto [value, grads] = value_and_grad(loss)(params);
    return std::pair(descended(params, grads), value);
  };
  return step_of(
      update,
      {{"filters", {4, 2, 3, 3}}, {"scale", {4}}, {"shift", {4}}, {"head", {3, 16}}, {"bias", {3}}},
      {{"images", random_array({f32, {kBatch, 2, 6, 6}}, 1)},
       {"labels", random_array({i64, {kBatch}}, 2, 0, 3)}});
}

TrainingStep text_step() {
  return text_step_of([](const Tree& params, const Tree& batch, const Tensor&) {
    const auto [value, grads] = value_and_grad(text_loss)(params, batch);
    const Tensor shrink = 0.5 / maximum(total_norm(grads), 0.5);
    const auto clip = [&](const Tensor& g) { return g * shrink; };
    return std::pair(descended(params, tree_map(clip, grads)), value);
  });
}

// The bound is about the median norm, and the noise is as large as the sum.
TrainingStep private_step() {
  return text_step_of([](const Tree& params, const Tree& batch, const Tensor& key) {
    constexpr double kBound = 1.5;
    const auto [losses, grads] =
        vmap(value_and_grad(text_loss), {.in_axes = {none, 0}})(params, batch);
    const Tensor shrink = kBound / maximum(vmap(total_norm)(grads), kBound);
    const Tensor keys = random_split(key, std::ssize(params));
    int64_t next = 0;
    const auto noisy_mean = [&](const Tensor& g) {
      const auto weighted = vmap([](const Tensor& one, const Tensor& by) { return one * by; });
      const Tensor total = sum(weighted(g, shrink), 0);
      return (total + 0.2 * random_normal(select(keys, 0, next++), total.shape())) / kBatch;
    };
    return std::pair(descended(params, tree_map(noisy_mean, grads)), mean(losses));
  });
}

TrainingStep deep_step(int layers, int64_t width, int64_t batch) {
  std::map<std::string, Shape> shapes;
  for (int i = 0; i < layers; ++i) shapes["layer" + std::to_string(100 + i)] = {width, width};
  const auto update = [](const Tree& params, const Tree& data, const Tensor&) {
    const auto loss = [&](const Tree& p) {
      Tensor x = data.at("x");
      for (const auto& [name, weight] : p) x = tanh(matmul(x, weight));
      return mean(square(x - 0.5));
    };
    const auto [value, grads] = value_and_grad(loss)(params);
    return std::pair(descended(params, grads), value);
  };
  return step_of(update, shapes, {{"x", random_array({f32, {batch, width}}, 1)}},
                 std::sqrt(3.0 / static_cast<double>(width)));
}

::testing::AssertionResult trains_as_one_process(const TrainingStep& step, CompileOptions options) {
  const int ranks = options.communicator.ranks();
  const Graph part = value_of(
      data_parallel(step.graph, {.ranks = ranks, .axes = step.axes, .allow_gather = false}));
  const Program alone = value_of(compile(step.graph, {.device = reference()}));
  options.donate = {{"arg0", "out.0"}};
  const Program together = value_of(compile(part, options));

  Arrays whole = step.inputs;
  Arrays own = shards_of(whole, step.graph.inputs(), step.axes, options.communicator.rank(), ranks);
  for (Array& array : own) array = internal::copy_to_host(array);
  Arrays results;
  for (int i = 0; i < kSteps; ++i) {
    whole.back() = own.back() = make_key(i);
    const Arrays expected = value_of(alone.run(whole));
    results = value_of(together.run(own));
    std::copy_n(expected.begin(), step.parameters, whole.begin());
    std::copy_n(results.begin(), step.parameters, own.begin());
    for (Array& array : results) array = internal::copy_to_host(array);
    if (auto close = is_close(results, expected); !close) return close << " in step " << i;
  }
  return is_same_on_all_ranks(results, options);
}

}  // namespace plait::test
