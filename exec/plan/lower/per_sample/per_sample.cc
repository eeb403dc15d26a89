// Decides which sums over per-sample gradients are computed from their factors, so that the batch x
// parameters tensor is never made. docs/per_sample.md has the method and its accuracy.
#include <algorithm>
#include <map>

#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/per_sample/batch_sums.h"
#include "plait/exec/plan/lower/per_sample/factored_sums.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/rewrite/simplify/final.h"
#include "plait/trace/ops/shape.h"

namespace plait::internal {
namespace {

// In multiply-adds for one example. Made in full, a gradient is written once and read twice. From
// its factors, it takes a Gram matrix of each, and a scaled copy of the narrower one in two parts.
bool gram_matrices_are_cheaper(const GraphData& graph, const BatchSum& sum, const Target& target) {
  const FactorSizes all = sizes_of(graph, sum);
  const auto tokens = static_cast<double>(all.tokens);
  const auto rows = static_cast<double>(all.rows);
  const auto columns = static_cast<double>(all.columns);
  const DType dtype = graph.types[sum.terms[0].source->results[0]].dtype;
  const double move =
      target.is_gpu() && is_half(dtype) ? 200 : 32;  // an element, to or from memory
  const auto is_scatter = [](const BatchTerm& term) { return term.source->op == Op::scatter_add; };
  if (std::ranges::all_of(sum.terms, is_scatter)) {
    // An embedding alone: its rows are compared and scattered, and never multiplied.
    return tokens * ((tokens + 4 * move) * columns + 8 * move * tokens) < 3 * move * rows * columns;
  }
  const double in_full = (tokens + 3 * move) * rows * columns;
  const double gram = tokens * (tokens + move) * (rows + columns) + 8 * move * tokens * tokens;
  const double total = 2 * tokens * rows * columns + 3 * move * tokens * std::min(rows, columns);
  return gram + total < in_full;
}

bool is_wanted(const GraphData& graph, const BatchSum& sum, const PlanOptions& options) {
  if (sum.kind == BatchSum::Kind::total) {
    return options.optimizations.per_sample_sums && can_factor_total(graph, sum);
  }
  return options.optimizations.per_sample_norms && can_factor_squares(graph, sum) &&
         gram_matrices_are_cheaper(graph, sum, options.target);
}

// By value, if these sums were factored.
std::vector<bool> find_needed_values(const GraphData& graph,
                                     const std::map<NodeId, BatchSum>& sums) {
  std::vector<bool> needed(graph.types.size());
  const auto need = [&](const ValueIds& values) {
    for (const ValueId value : values) needed[value] = true;
  };
  for (const NamedValue& output : graph.outputs) needed[output.value] = true;
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.results, [&](ValueId value) { return needed[value]; })) continue;
    if (!sums.contains(id)) {
      need(node.operands);
      continue;
    }
    for (const BatchTerm& term : sums.at(id).terms) {
      need(term.source->operands);
      for (const ExampleWeight& weight : term.weights) needed[weight.value] = true;
    }
  }
  return needed;
}

}  // namespace

GraphData factor_per_sample_sums(GraphData graph, const PlanOptions& options) {
  std::map<NodeId, BatchSum> sums;
  for (BatchSum& sum : find_batch_sums(graph)) {
    if (is_wanted(graph, sum, options)) sums.emplace(sum.node, std::move(sum));
  }
  // A tensor that is made anyway serves all its sums. That is faster, and its norms are then those
  // of exactly what is added up.
  for (size_t dropped = 1; dropped > 0 && !sums.empty();) {
    const std::vector<bool> needed = find_needed_values(graph, sums);
    const auto is_made = [&](const BatchTerm& term) { return needed[term.source->results[0]]; };
    dropped = std::erase_if(
        sums, [&](const auto& entry) { return std::ranges::any_of(entry.second.terms, is_made); });
  }
  if (sums.empty()) return graph;

  GraphData factored = replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    const auto entry = sums.find(static_cast<NodeId>(&node - graph.nodes.data()));
    if (entry == sums.end()) return Tensors{};
    const BatchSum& sum = entry->second;
    const bool totals = sum.kind == BatchSum::Kind::total;
    const Rewriting in_place_of(node, totals ? "per-sample sum" : "per-sample norm");
    const TensorType& type = graph.types[node.results[0]];
    const Tensor result =
        totals ? factored_total(graph, sum, values) : factored_squares(graph, sum, values, options);
    return Tensors{converted(reshape(result, type.shape), type.dtype)};
  });
  return simplify_for_execution(std::move(factored), /*relaxed=*/false);
}

}  // namespace plait::internal
