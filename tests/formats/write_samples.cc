// Writes the sample files of a new format version into the folder that it is given. The files of a
// released version are never written again: they stand for what users have on their disks.
#include <filesystem>
#include <iostream>
#include <map>
#include <numeric>
#include <set>
#include <string>

#include "plait/plait.h"
#include "plait/tests/laws/reach.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

// The first samples to use each op.
Samples samples_of_every_op() {
  Samples chosen;
  std::set<internal::Op> seen;
  for (const bool differentiated : {false, true}) {
    for (const Sample& plain : small_samples()) {
      if (plain.has_custom_call()) continue;
      const Sample sample = differentiated ? derivative_of(plain) : plain;
      const size_t before = seen.size();
      seen.merge(ops_reached_by(sample));
      if (seen.size() > before) chosen.push_back(sample);
    }
  }
  return chosen;
}

Sample side_by_side(const Samples& samples) {
  Sample all;
  for (const Sample& sample : samples) {
    all.inputs.insert(all.inputs.end(), sample.inputs.begin(), sample.inputs.end());
  }
  all.fn = [samples](const Tensors& inputs) {
    Tensors results;
    auto next = inputs.begin();
    for (const Sample& sample : samples) {
      const Tensors own = sample.fn({next, next + std::ssize(sample.inputs)});
      results.insert(results.end(), own.begin(), own.end());
      next += std::ssize(sample.inputs);
    }
    return results;
  };
  return all;
}

// Has a pin, a scope, a subgraph, a backward pass and a constant in a weights file.
Sample layer_with_weights() {
  const auto loss = [](const Tensor& x) {
    const NameScope scope("layer");
    const Tensor weights = constant(random_array({f32, {5, 3}}, 1));
    return sum(checkpoint([&](const Tensor& y) { return tanh(linear(y, weights)); })(x));
  };
  return {"layer", {{{2, 3}}}, PLAIT_RESULTS(grad(autocast(loss, bf16))(x[0]))};
}

// Has a constant that is large enough to follow the message in the binary form.
Sample lookup_in_a_table() {
  const auto look_up = [](const Tensor& x) {
    std::vector<float> table(16400);
    std::iota(table.begin(), table.end(), 0);
    const Array array = value_of(Array::from_values({f32, {std::ssize(table)}}, table));
    return x + slice(constant(array), 0, -3);
  };
  return {"table", {{{3}}}, PLAIT_RESULTS(look_up(x[0]))};
}

Graph graph_with_every_role() {
  const auto loss = [](const Tensor& weight, const Tensor& shift, const Tensor& x,
                       const Tensor& key) { return sum(dropout(x * weight + shift, 0.5, key)); };
  const TensorType row = {f32, {8}};
  const Graph graph =
      value_of(capture(loss, named("params.weight", row), named("params.shift", row),
                       named("x", row), named("key", TensorType{u32, {2}})));
  return value_of(with_roles(
      graph, {{"params", Role::trainable}, {"params.shift", Role::frozen}, {"key", Role::key}}));
}

void write(const Graph& graph, const Arrays& inputs, const std::string& stem,
           const std::vector<std::string>& forms, const SaveOptions& options = {}) {
  for (const std::string& form : forms) require_ok(save(graph, stem + form, options));
  const Arrays outputs = run_reference(graph, inputs);
  const std::vector<NamedType> input_names = graph.inputs();
  const std::vector<NamedType> output_names = graph.outputs();
  std::map<std::string, Array> values;
  for (size_t i = 0; i < inputs.size(); ++i) values[input_names[i].name] = inputs[i];
  for (size_t i = 0; i < outputs.size(); ++i) values[output_names[i].name] = outputs[i];
  require_ok(save_arrays(values, stem + "_values.safetensors"));
}

void write_all(const std::string& folder) {
  const std::vector<std::string> every_form = {".pb", ".txt", ".json", ".pbtxt"};
  const Sample ops = side_by_side(samples_of_every_op());
  write(graph_of(ops), inputs_of(ops), folder + "/every_op", {".pb", ".txt"});
  const Sample layer = layer_with_weights();
  write(graph_of(layer), inputs_of(layer), folder + "/layer", every_form,
        {.inline_limit_bytes = 16});
  const Sample table = lookup_in_a_table();
  write(graph_of(table), inputs_of(table), folder + "/table", {".pb"});
  const Graph checked_index = value_of(parse_text(R"(graph {
    input %i: i32[2]  %1 = check_index(%i) {message="no such row.", size=3}  output row = %1 })"));
  write(checked_index, {make_array({i32, {2}}, {2, 0})}, folder + "/message", {".pb", ".txt"});
  const auto row = [](int seed) { return random_array({f32, {8}}, seed); };
  write(graph_with_every_role(), {row(1), row(2), row(3), make_key(4)}, folder + "/roles",
        every_form);
}

}  // namespace
}  // namespace plait::test

int main(int argc, char** argv) {
  namespace test = plait::test;
  if (argc != 2 || !std::filesystem::create_directory(argv[1])) {
    std::cerr << "usage: write_samples NEW_FOLDER\n";
    return 2;
  }
  test::write_all(argv[1]);
}
