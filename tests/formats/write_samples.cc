// Writes the sample files of a new format version into the folder that it is given. The files of a
// released version are never written again: they stand for what users have on their disks.
#include <filesystem>
#include <iostream>
#include <map>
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

void write(const Sample& sample, const std::string& stem, const std::vector<std::string>& forms,
           const SaveOptions& options) {
  const Graph graph = graph_of(sample);
  for (const std::string& form : forms) require_ok(save(graph, stem + form, options));
  const Arrays inputs = inputs_of(sample);
  const Arrays outputs = run_reference(graph, inputs);
  const std::vector<NamedType> input_names = graph.inputs();
  const std::vector<NamedType> output_names = graph.outputs();
  std::map<std::string, Array> values;
  for (size_t i = 0; i < inputs.size(); ++i) values[input_names[i].name] = inputs[i];
  for (size_t i = 0; i < outputs.size(); ++i) values[output_names[i].name] = outputs[i];
  require_ok(save_arrays(values, stem + "_values.safetensors"));
}

}  // namespace
}  // namespace plait::test

int main(int argc, char** argv) {
  namespace test = plait::test;
  if (argc != 2 || !std::filesystem::create_directory(argv[1])) {
    std::cerr << "usage: write_samples NEW_FOLDER\n";
    return 2;
  }
  const std::string folder = argv[1];
  test::write(test::side_by_side(test::samples_of_every_op()), folder + "/every_op",
              {".pb", ".txt"}, {});
  test::write(test::layer_with_weights(), folder + "/layer", {".pb", ".txt", ".json", ".pbtxt"},
              {.inline_limit_bytes = 16});
}
