#include "plait/rewrite/autodiff/vjp.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "plait/graph/named_sizes.h"
#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/autodiff/reverse_mode.h"
#include "plait/trace/replayer.h"

namespace plait {
namespace internal {
namespace {

// `graph` and then its backward pass, with a cotangent input for each float output.
GraphData with_backward_pass(const GraphData& graph, const std::vector<size_t>& wrt) {
  ReverseMode reverse(graph, wrt);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto& [name, value] = graph.outputs[i];
    if (is_float(graph.types[value].dtype)) reverse.seed_with_new_input(i, "cotangent." + name);
  }
  reverse.sweep();
  Tensors gradients;
  std::vector<std::string> names;
  UniqueNames unique;
  for (const size_t input : wrt) {
    gradients.push_back(reverse.gradient(input));
    names.push_back(unique.claim("grad." + graph.inputs[input].name));
  }
  return reverse.joint_graph(gradients, names);
}

// Passing these would cost memory, and a literal would stop being weakly typed.
bool is_remade_in_backward(Op op) { return is_weak(op) || op == Op::full; }

VjpGraphs split_passes(const GraphData& graph, const std::vector<size_t>& wrt) {
  GraphData backward = with_backward_pass(graph, wrt);
  std::vector<bool> in_backward = find_live_nodes(backward);
  std::vector<bool> read(backward.types.size());
  for (size_t id = graph.nodes.size(); id < backward.nodes.size(); ++id) {
    if (!in_backward[id]) continue;
    for (const ValueId operand : backward.nodes[id].operands) read[operand] = true;
  }
  // Its scans may have further results now, which are residuals.
  GraphData forward = graph;
  forward.types = backward.types;
  ValueIds forward_values;
  for (const NamedValue& input : graph.inputs) forward_values.push_back(input.value);
  for (const NodeId id : canonical_order(graph)) {
    const ValueIds& results = backward.nodes[id].results;
    forward_values.insert(forward_values.end(), results.begin(), results.end());
  }
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = forward.nodes[id] = backward.nodes[id];
    in_backward[id] = is_remade_in_backward(node.op) && read[node.results[0]];
    if (in_backward[id]) read[node.results[0]] = false;
  }

  std::vector<NamedValue> residuals;
  UniqueNames unique(names_of(graph.outputs));
  for (const ValueId value : forward_values) {
    if (!read[value]) continue;
    residuals.push_back({unique.claim(absl::StrCat("residual.", residuals.size())), value});
  }

  forward.outputs.insert(forward.outputs.end(), residuals.begin(), residuals.end());
  forward.transforms.emplace_back("vjp_forward");
  std::vector<NamedValue>& inputs = backward.inputs;
  inputs.erase(inputs.begin(), inputs.begin() + std::ssize(graph.inputs));
  inputs.insert(inputs.begin(), residuals.begin(), residuals.end());
  backward.roles.clear();
  backward.transforms.emplace_back("vjp_backward");
  return {finish_pass(without_dead_nodes(std::move(forward)), "vjp"),
          finish_pass(compacted(std::move(backward), in_backward), "vjp")};
}

// A program reads its sizes from its inputs, and the gradient of a sum has none that shows them. An
// empty residual carries each such size.
VjpGraphs with_size_residuals(const VjpGraphs& passes, const Graph& graph) {
  std::map<std::string, DimBounds> missing = named_sizes(passes.backward);
  for (const NamedType& input : passes.backward.inputs()) {
    for (const Dim size : input.type.shape) missing.erase(to_string(size));
  }
  if (missing.empty()) return passes;
  GraphData forward = passes.forward.data();
  GraphData backward = passes.backward.data();
  UniqueNames unique(names_of(forward.outputs));
  for (const auto& [name, bounds] : missing) {
    const auto count = std::ssize(forward.outputs) - std::ssize(graph.data().outputs);
    const std::string residual = unique.claim(absl::StrCat("residual.", count));
    const Shape shape = {Dim(name, bounds), 0};
    const Node& empty = forward.add_node(
        {.op = Op::full, .attributes = {{"dtype", u8}, {"shape", shape}, {"value", int64_t{0}}}});
    forward.outputs.push_back({residual, empty.results[0]});
    backward.add_input(residual, {u8, shape});
    std::rotate(backward.inputs.begin() + count, backward.inputs.end() - 1, backward.inputs.end());
  }
  return {finish_pass(std::move(forward), "vjp"),
          finish_pass(without_dead_nodes(std::move(backward)), "vjp")};
}

}  // namespace

FlatVjp vjp_flat(const TransformCall& call, const FlatFunction& fn, const FlatArguments& arguments,
                 const std::vector<size_t>& chosen) {
  const std::vector<size_t> wrt = chosen_inputs(call, arguments, chosen);
  const InnerGraph inner =
      capture_inner(call, Nesting::derivative, fn, argument_types(call, arguments));
  const GraphData& graph = inner.graph.data();
  const VjpGraphs passes = split_passes(graph, wrt);
  const Tensors outputs =
      replay_inner(call, passes.forward, arguments.leaves.values, inner.closures);
  const auto first_residual = outputs.begin() + std::ssize(graph.outputs);
  return {.results = {names_of(graph.outputs), Tensors(outputs.begin(), first_residual)},
          .residuals = Tensors(first_residual, outputs.end()),
          .backward = passes.backward};
}

Tensors pull_back(const TransformCall& call, const FlatVjp& forward,
                  const Leaves<Tensor>& cotangents) {
  const Call user(call.name, call.location);
  if (cotangents.paths != forward.results.paths) {
    user.fail("the cotangent has the leaves {", absl::StrJoin(cotangents.paths, ", "),
              "}, but the result has {", absl::StrJoin(forward.results.paths, ", "), "}.");
  }
  Trace& trace = Trace::current();
  Tensors inputs = forward.residuals;
  // Reports a pullback that outlived its trace at the user's line, and not at some backward op.
  for (const Tensor& residual : inputs) trace.resolve(residual);
  for (size_t i = 0; i < cotangents.values.size(); ++i) {
    const TensorType& result = forward.results.values[i].type();
    if (!is_float(result.dtype)) continue;
    const TensorType& given = user.type_of(cotangents.values[i]);
    const bool may_differ = trace.settings().mixed_types_promote && is_float(given.dtype);
    if (given.shape != result.shape || (given.dtype != result.dtype && !may_differ)) {
      user.fail("the cotangent of '", cotangents.paths[i], "' is ", to_string(given),
                ", but must be ", to_string(result), " like the result.");
    }
    inputs.push_back(trace.cast_if_needed(cotangents.values[i], result.dtype, kRuleCast));
  }
  return replay_graph(forward.backward.data(), inputs);
}

}  // namespace internal

absl::StatusOr<VjpGraphs> vjp(const Graph& graph, const GradOptions& options) {
  return internal::guarded([&] {
    const internal::GraphData& data = graph.data();
    return internal::with_size_residuals(
        internal::split_passes(data, internal::chosen_inputs("vjp", data, options)), graph);
  });
}

}  // namespace plait
