#include "plait/tests/embedding/training.h"

#include <map>
#include <tuple>
#include <utility>

#include "plait/plait.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using Params = std::map<std::string, Tensor>;
using State = std::tuple<Params, TrainingState, Tensor>;  // the last is a random key

constexpr int64_t kHeadWidth = 16;
constexpr AdamW kOptimizer = {};

auto initial_tree(const Model& model) {
  std::map<std::string, Array> params = {
      {"table", random_array({f32, {model.words, model.width}}, 1)},
      {"weight", random_array({f32, {model.classes, model.width}}, 2)},
      {"bias", random_array({f32, {model.classes}}, 3)}};
  if (model.mixes_tokens) {
    params["filter"] = random_array({f32, {model.width, model.width, 3}}, 4, -0.1, 0.1);
  }
  return std::tuple(params, value_of(kOptimizer.initial_state(params)), make_key(5));
}

Tensor mixed(const Tensor& x, const Tensor& filter) {
  const Tensor local = swap_axes(conv1d(swap_axes(x, 1, 2), filter, {.padding = 1}), 1, 2);
  const Tensor heads = swap_axes(reshape(local, {x.size(0), x.size(1), -1, kHeadWidth}), 1, 2);
  return reshape(swap_axes(attention(heads, heads, heads), 1, 2), x.shape());
}

Tensor loss_of(const Params& params, const Tensor& ids, const Tensor& labels, const Tensor& key) {
  Tensor x = embedding(params.at("table"), ids);
  if (params.contains("filter")) x = x + cast(autocast(mixed, bf16)(x, params.at("filter")), f32);
  const Tensor features = dropout(tanh(mean(x, 1)), 0.1, key);
  return cross_entropy(linear(features, params.at("weight"), params.at("bias")), labels);
}

std::pair<State, Tensor> next_state(const State& state, const Tensor& ids, const Tensor& labels) {
  const auto& [params, moments, key] = state;
  const Tensor keys = random_split(key);
  const auto [loss, grads] = value_and_grad(
      [&](const Params& p) { return loss_of(p, ids, labels, select(keys, 0, 0)); })(params);
  const auto [next_params, next_moments] =
      kOptimizer.update(params, grads, moments, full({}, 1e-3));
  return {{next_params, next_moments, select(keys, 0, 1)}, loss};
}

}  // namespace

Graph training_step(const Model& model) {
  const Arrays batch = batch_for(model, 0);
  return value_of(capture(next_state, initial_tree(model), batch[0], batch[1]));
}

CompileOptions donating_state(CompileOptions options) {
  options.donate = {{"arg0", "out.0"}};
  return options;
}

Arrays initial_state(const Model& model) { return tree_leaves<Array>(initial_tree(model)); }

Arrays batch_for(const Model& model, int step) {
  const uint64_t seed = 100 + 2 * static_cast<uint64_t>(step);
  return {
      random_array({i64, {model.batch, model.tokens}}, seed, 0, static_cast<double>(model.words)),
      random_array({i64, {model.batch}}, seed + 1, 0, static_cast<double>(model.classes))};
}

Arrays concatenated(Arrays first, const Arrays& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Arrays copied_to(Device device, const Arrays& arrays) {
  Arrays copies;
  for (const Array& array : arrays) {
    Array copy = value_of(Array::zeros(array.type()));
    require_ok(copy.copy_from(array));
    copies.push_back(value_of(to_device(copy, device)));
  }
  return copies;
}

std::vector<std::string> bytes_of(const Arrays& arrays) {
  std::vector<std::string> all;
  for (const Array& array : arrays) {
    std::string& bytes = all.emplace_back(array.type().num_bytes(), '\0');
    require_ok(array.copy_to_bytes(bytes.data(), bytes.size()));
  }
  return all;
}

Arrays train(const Program& program, const Model& model, Arrays state, int first, int end) {
  for (int step = first; step < end; ++step) {
    state = value_of(program.run(concatenated(state, batch_for(model, step))));
    state.pop_back();
  }
  return state;
}

StepBuffers::StepBuffers(Device device, const Model& model)
    : state(copied_to(device, initial_state(model))),
      batch(copied_to(device, batch_for(model, 0))),
      loss(value_of(to_device(filled_array({f32, {}}, 0), device))),
      inputs(concatenated(state, batch)),
      outputs(concatenated(state, {loss})) {}

}  // namespace plait::test
