#include "plait/rewrite/passes/decompose_graph.h"

#include <set>
#include <utility>

#include "plait/graph/op_names.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/rewrite/decompose/rules.h"
#include "plait/rewrite/passes/node_replacement.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "decompose";

bool is_decomposable(Op op) { return op == Op::composite || has_decomposition(op); }

std::set<Op> chosen_ops(const DecomposeOptions& options) {
  std::set<Op> chosen;
  for (const std::string& name : options.ops) {
    const Op op = op_named(name);
    if (!is_decomposable(op)) fail(kName, ": ", name, " is not made of simpler ops.");
    chosen.insert(op);
  }
  for (const OpInfo& op : all_ops()) {
    if (options.ops.empty() && is_decomposable(op.op)) chosen.insert(op.op);
  }
  return chosen;
}

Tensors decomposition_of(const Node& node, const Tensors& operands) {
  const Rewriting without_provenance(Node{.op = node.op});  // replace_nodes adds that
  // The result may still be differentiated.
  if (node.op == Op::max_pool)
    return decompositions::max_pool_by_selection(operands, node.attributes);
  return node.op == Op::composite ? replay_graph(node.attributes.graph("body").data(), operands)
                                  : decompose(node.op, operands, node.attributes);
}

Graph decomposed(Graph graph, const std::set<Op>& ops) {
  // A decomposition may hold other composites.
  for (bool changed = true; std::exchange(changed, false);) {
    graph = replace_nodes(graph, kName, [&](const Graph& part) {
      return [&, part](NodeId id, const Replayer& earlier) {
        const Node& node = part.data().nodes[id];
        if (!ops.contains(node.op)) return Replacement{};
        changed = true;
        return Replacement{node.results, decomposition_of(node, earlier.tensors_of(node.operands))};
      };
    });
  }
  GraphData result = graph.data();
  result.transforms.emplace_back(kName);
  return Graph(std::move(result));
}

}  // namespace
}  // namespace internal

absl::StatusOr<Graph> decompose(const Graph& graph, const DecomposeOptions& options) {
  return internal::guarded(
      [&] { return internal::decomposed(graph, internal::chosen_ops(options)); });
}

}  // namespace plait
