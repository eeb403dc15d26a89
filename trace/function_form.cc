#include "plait/trace/function_form.h"

#include <utility>

#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait::internal {

std::vector<NamedType> argument_types(const TransformCall& call, const FlatArguments& arguments) {
  const Call user(call.name, call.location);
  std::vector<NamedType> types;
  types.reserve(arguments.leaves.values.size());
  for (size_t i = 0; i < arguments.leaves.values.size(); ++i) {
    types.push_back({arguments.leaves.paths[i], user.type_of(arguments.leaves.values[i])});
  }
  return types;
}

InnerGraph capture_inner(const TransformCall& call, Nesting nesting, const FlatFunction& fn,
                         const std::vector<NamedType>& inputs) {
  const Call outside(call.name, call.location);
  Trace trace(nesting == Nesting::nested ? Trace::Kind::nested : Trace::Kind::derivative);
  Tensors tensors;
  tensors.reserve(inputs.size());
  for (const auto& [name, type] : inputs) tensors.push_back(trace.add_input(name, type));
  const Leaves<Tensor> results = fn(tensors);

  const Call inside(call.name, call.location);
  // A result may itself be an outer tensor, so the closures are complete only after this.
  Graph graph(trace.finish(results.values, results.paths));
  return {std::move(graph), trace.captured()};
}

Tensors replay_inner(const TransformCall& call, const Graph& rewritten, Tensors arguments,
                     const Tensors& closures) {
  const Call user(call.name, call.location);
  arguments.insert(arguments.end(), closures.begin(), closures.end());
  return replay_graph(rewritten.data(), arguments);
}

Graph as_replayed(const Graph& graph, const char* pass) {
  const GraphData& data = graph.data();
  Trace trace(Trace::Kind::root);
  GraphData result = trace.finish(replay_graph(data, add_inputs_of(data)), names_of(data.outputs));
  result.inherit_from(data);
  return finish_pass(std::move(result), pass);
}

}  // namespace plait::internal
