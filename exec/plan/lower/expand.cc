// The passes that bring a graph down to primitive ops, and tidy it.
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/exec/reference/constant_folding.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/rewrite/simplify/final.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

bool needs_expanding(const GraphData& graph, const Node& node, const PlanOptions& options) {
  if (is_attention(node.op)) {
    return !prefers_fused_attention(node, graph.types_of(node.operands), options);
  }
  if (node.op == Op::linear) {
    // Its decomposition would multiply halves as f32s.
    return std::ranges::any_of(graph.types_of(node.operands), [](const TensorType& type) {
      return !is_half(type.dtype) || type.num_elements() == 0;
    });
  }
  if (node.op == Op::random_bits || node.op == Op::per_sample_gradient) return false;
  if (is_native_sort_or_scan(graph, node, options.target)) return false;
  const Family family = info(node.op).family;
  return family == Family::call || (family == Family::composite && node.op != Op::fold);
}

GraphData with_origins(GraphData graph, bool in_subgraphs) {
  for (Node& node : graph.nodes) node.provenance.made_by = info(node.op).name;
  if (in_subgraphs) {
    rewrite_subgraphs(graph, [](GraphData body) { return with_origins(std::move(body), true); });
  }
  return graph;
}

}  // namespace

// A loop over chunks is made of nodes that have their labels already.
void name_origins(Draft& draft) {
  const bool may_chunk = draft.options.savings.has_value();
  if (!may_chunk || !draft.is_body) draft.graph = with_origins(std::move(draft.graph), may_chunk);
}

GraphData expand(GraphData graph, const PlanOptions& options) {
  const auto needs_it = [&](const Node& node) { return needs_expanding(graph, node, options); };
  while (std::ranges::any_of(graph.nodes, needs_it)) {
    graph = replace_nodes(graph, [&](const Node& node, const Replayer& values) {
      if (!needs_it(node)) return Tensors{};
      const Tensors operands = values.tensors_of(node.operands);
      return info(node.op).family == Family::call
                 ? inlined(node.attributes.graph("body").data(), operands)
                 : decompose(node.op, operands, node.attributes);
    });
  }
  return graph;
}

const Invariant kExpanded = {
    "No calls, and no composites but those that a kernel or a library takes whole.",
    [](const Draft& draft) {
      check_nodes(draft.graph, [&](const Node& node) {
        return !needs_expanding(draft.graph, node, draft.options);
      });
    }};

GraphData simplify_graph(GraphData graph, const PlanOptions& options) {
  return simplify_for_execution(std::move(graph), options.relaxed);
}

GraphData fold_graph_constants(GraphData graph, const PlanOptions& /*options*/) {
  return fold_small_constants(std::move(graph));
}

GraphData drop_empty_work(GraphData graph, const PlanOptions& /*options*/) {
  const auto is_empty = [&](ValueId value) { return graph.types[value].num_elements() == 0; };
  const auto has_no_work = [&](const Node& node) {
    return node.op == Op::scan ? node.attributes.integer("length") == 0
                               : info(node.op).family == Family::contraction &&
                                     std::ranges::any_of(node.operands, is_empty);
  };
  if (std::ranges::none_of(graph.nodes, has_no_work)) return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (!has_no_work(node)) return Tensors{};
    // A scan gives its carries as they came.
    Tensors results = values.tensors_of(node.operands);
    results.resize(node.op == Op::scan ? node.attributes.integer("carries") : 0);
    for (size_t i = results.size(); i < node.results.size(); ++i) {
      const TensorType& type = graph.types[node.results[i]];
      results.push_back(zeros(type.shape, type.dtype));
    }
    return results;
  });
}

}  // namespace plait::internal
