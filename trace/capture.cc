#include "plait/trace/capture.h"

#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait {

absl::StatusOr<Graph> internal::capture_flat(const FlatFunction& fn,
                                             const std::vector<NamedType>& inputs) {
  return guarded([&] {
    Trace trace(Trace::Kind::root);
    Tensors tensors;
    for (const auto& [name, type] : inputs) {
      trace.origin() = Origin{.name = absl::StrCat("capture: input '", name, "'")};
      try {
        tensors.push_back(trace.add_input(name, type));
      } catch (const Error& error) {
        trace.fail_here(error.what());
      }
    }
    trace.origin().reset();
    const Leaves<Tensor> results = fn(tensors);
    trace.origin() = Origin{.name = "capture: the function's result"};
    GraphData graph = trace.finish(results.values, results.paths);
    check_graph(graph);
    return Graph(std::move(graph));
  });
}

std::vector<Tensor> replay(const Graph& graph, const std::vector<Tensor>& inputs,
                           std::source_location location) {
  const internal::Call call("replay", location);
  const std::vector<NamedType> expected = graph.inputs();
  if (inputs.size() != expected.size()) {
    call.fail("the graph has ", expected.size(), " input(s), but ", inputs.size(), " were given.");
  }
  const bool under_autocast = internal::Trace::current().settings().mixed_types_promote;
  const auto castable = [&](DType dtype) {
    return under_autocast && (dtype == f32 || is_half(dtype));
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& given = call.type_of(inputs[i]);
    const auto& [name, type] = expected[i];
    if (given.shape != type.shape ||
        (given.dtype != type.dtype && !(castable(given.dtype) && castable(type.dtype)))) {
      call.fail("the input '", name, "' is ", to_string(type), ", but ", to_string(given),
                " was given.");
    }
  }
  return internal::replay_graph(graph.data(), inputs);
}

}  // namespace plait
