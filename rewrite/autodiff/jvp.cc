#include "plait/rewrite/autodiff/jvp.h"

#include <numeric>
#include <string>

#include "absl/strings/str_join.h"
#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/autodiff/forward_mode.h"
#include "plait/trace/ops/create.h"

namespace plait {
namespace internal {
namespace {

Graph with_tangents(const GraphData& graph, const std::vector<size_t>& wrt) {
  ForwardMode forward(graph, wrt);
  Tensors outputs = forward.outputs();
  std::vector<std::string> names = names_of(graph.outputs);
  UniqueNames unique(names);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (!is_float(outputs[i].dtype())) continue;
    outputs.push_back(forward.dense_tangent(i));
    names.push_back(unique.claim("tangent." + graph.outputs[i].name));
  }
  GraphData result = without_dead_nodes(forward.joint_graph(outputs, names));
  result.transforms.emplace_back(kJvp);
  return finish_pass(std::move(result), kJvp);
}

// The tangents in their primals' types, from which they may differ only under autocast.
Tensors checked_tangents(const Call& user, const Leaves<Tensor>& primals,
                         const Leaves<Tensor>& tangents) {
  if (tangents.paths != primals.paths) {
    user.fail("the tangents have the leaves {", absl::StrJoin(tangents.paths, ", "),
              "}, but the primals have {", absl::StrJoin(primals.paths, ", "), "}.");
  }
  Trace& trace = Trace::current();
  Tensors checked;
  for (size_t i = 0; i < primals.values.size(); ++i) {
    const TensorType& primal = user.type_of(primals.values[i]);
    if (!is_float(primal.dtype)) {
      user.fail("cannot differentiate by '", primals.paths[i], "', which is ", to_string(primal),
                ". Only floats have tangents.\nCast it, or let the function capture it.");
    }
    const TensorType& given = user.type_of(tangents.values[i]);
    const bool may_differ = trace.settings().mixed_types_promote && is_float(given.dtype);
    if (given.shape != primal.shape || (given.dtype != primal.dtype && !may_differ)) {
      user.fail("the tangent of '", primals.paths[i], "' is ", to_string(given), ", but must be ",
                to_string(primal), " like its primal.");
    }
    checked.push_back(trace.cast_if_needed(tangents.values[i], primal.dtype, kRuleCast));
  }
  return checked;
}

}  // namespace

Tensors jvp_flat(const TransformCall& call, const FlatFunction& fn, const FlatArguments& primals,
                 const FlatArguments& tangents) {
  const Call user(call.name, call.location);
  const Tensors directions = checked_tangents(user, primals.leaves, tangents.leaves);
  const InnerGraph inner =
      capture_inner(call, Nesting::derivative, fn, argument_types(call, primals));
  const GraphData& graph = inner.graph.data();
  std::vector<size_t> wrt(directions.size());
  std::iota(wrt.begin(), wrt.end(), 0);
  Tensors further_inputs = inner.closures;
  further_inputs.insert(further_inputs.end(), directions.begin(), directions.end());
  Tensors outputs =
      replay_inner(call, with_tangents(graph, wrt), primals.leaves.values, further_inputs);

  // The tangent tree has the result's structure, so a leaf that is no float gets zeros.
  const int64_t count = std::ssize(graph.outputs);
  for (int64_t i = 0; i < count; ++i) {
    if (is_float(outputs[i].dtype())) continue;
    outputs.insert(outputs.begin() + count + i, zeros_like(outputs[i]));
  }
  return outputs;
}

}  // namespace internal

absl::StatusOr<Graph> jvp(const Graph& graph, const GradOptions& options) {
  return internal::guarded([&] {
    const internal::GraphData& data = graph.data();
    const std::vector<size_t> wrt = internal::chosen_inputs(internal::kJvp, data, options);
    return internal::as_replayed(internal::with_tangents(data, wrt), internal::kJvp);
  });
}

}  // namespace plait
