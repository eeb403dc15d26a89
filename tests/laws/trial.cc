#include "plait/tests/laws/trial.h"

#include "plait/tests/support/backends.h"

namespace plait::test {

std::string sample_on_device_name(const ::testing::TestParamInfo<SampleOnDevice>& info) {
  return std::get<0>(info.param).name + "_" + backend_name(std::get<1>(info.param));
}

Trial trial_of(const Sample& sample) { return {sample.name, graph_of(sample), inputs_of(sample)}; }

Trial joined(const Trials& trials) {
  std::vector<Arrays> inputs;
  for (const Trial& trial : trials) inputs.push_back(trial.inputs);
  const auto replay_each = [&](const std::vector<Tensors>& tensors) {
    std::vector<Tensors> outputs;
    for (size_t i = 0; i < trials.size(); ++i) {
      outputs.push_back(replay(trials[i].graph, tensors[i]));
    }
    return outputs;
  };
  return {"joined", value_of(capture(replay_each, inputs)), tree_leaves<Array>(inputs)};
}

std::vector<Arrays> run_together(const Trials& trials, const CompileOptions& options) {
  const Trial all = joined(trials);
  const Arrays outputs = run_graph(all.graph, all.inputs, options);
  std::vector<Arrays> results;
  auto next = outputs.begin();
  for (const Trial& trial : trials) {
    const int64_t count = std::ssize(trial.graph.outputs());
    results.emplace_back(next, next + count);
    next += count;
  }
  return results;
}

std::vector<Arrays> reference_results(const Trials& trials) {
  std::vector<Arrays> results;
  for (const Trial& trial : trials) results.push_back(run_reference(trial.graph, trial.inputs));
  return results;
}

}  // namespace plait::test
