#include "plait/rewrite/autodiff/grad.h"

#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/autodiff/reverse_mode.h"
#include "plait/trace/replayer.h"

namespace plait {
namespace internal {
namespace {

const char* transform_name(bool with_value) { return with_value ? "value_and_grad" : "grad"; }

// What keeps a value from being a loss, as the end of a sentence. Empty if nothing does.
std::string fault_as_loss(const TensorType& type) {
  if (is_float(type.dtype) && type.rank() == 0) return "";
  return absl::StrCat(" is ", to_string(type), ", but must be a float scalar.",
                      is_float(type.dtype) ? "\nTake its sum or mean, or use vjp." : "");
}

Graph differentiate(const GraphData& graph, const std::vector<size_t>& wrt, bool with_value) {
  ReverseMode reverse(graph, wrt);
  reverse.seed_with_one(0);
  reverse.sweep();

  Tensors outputs;
  std::vector<std::string> names;
  for (size_t i = with_value ? 0 : 1; i < graph.outputs.size(); ++i) {
    outputs.push_back(reverse.output(i));
    names.push_back(graph.outputs[i].name);
  }
  UniqueNames unique(names);
  int64_t position = with_value ? std::ssize(outputs) : 0;
  for (const size_t input : wrt) {
    outputs.insert(outputs.begin() + position, reverse.gradient(input));
    names.insert(names.begin() + position, unique.claim("grad." + graph.inputs[input].name));
    ++position;
  }
  GraphData result = without_dead_nodes(reverse.joint_graph(outputs, names));
  result.transforms.emplace_back(transform_name(with_value));
  return finish_pass(std::move(result), transform_name(with_value));
}

Graph grad_graph(const GraphData& graph, const GradOptions& options, bool with_value) {
  const char* name = transform_name(with_value);
  if (graph.outputs.empty()) fail(name, ": the graph has no output to differentiate.");
  const NamedValue& loss = graph.outputs[0];
  if (const std::string fault = fault_as_loss(graph.types[loss.value]); !fault.empty()) {
    const NodeId producer = find_producers(graph)[loss.value];
    fail(producer == kNoNode ? "" : location_prefix(graph.nodes[producer].provenance), name,
         ": the output '", loss.name, "'", fault);
  }
  return as_replayed(differentiate(graph, chosen_inputs(name, graph, options), with_value), name);
}

}  // namespace

Tensors grad_flat(const TransformCall& call, const FlatFunction& fn, const FlatArguments& arguments,
                  const std::vector<size_t>& chosen, bool with_value) {
  const Call user(call.name, call.location);
  const std::vector<size_t> wrt = chosen_inputs(call, arguments, chosen);
  const InnerGraph inner =
      capture_inner(call, Nesting::derivative, fn, argument_types(call, arguments));
  const GraphData& graph = inner.graph.data();
  const std::string fault = fault_as_loss(graph.types[graph.outputs.at(0).value]);
  if (!fault.empty()) user.fail("the function's result", fault);
  return replay_inner(call, differentiate(graph, wrt, with_value), arguments.leaves.values,
                      inner.closures);
}

}  // namespace internal

absl::StatusOr<Graph> grad(const Graph& graph, const GradOptions& options) {
  return internal::guarded([&] { return internal::grad_graph(graph.data(), options, false); });
}

absl::StatusOr<Graph> value_and_grad(const Graph& graph, const GradOptions& options) {
  return internal::guarded([&] { return internal::grad_graph(graph.data(), options, true); });
}

}  // namespace plait
