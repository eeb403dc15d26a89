// Decides which readers of per-sample gradients are computed from their factors, so that the batch
// x parameters tensor is never made. docs/per_sample.md has the method and its accuracy.
#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/per_sample/batch_sums.h"
#include "plait/exec/plan/lower/per_sample/contraction_order.h"
#include "plait/exec/plan/lower/per_sample/factored_readers.h"
#include "plait/exec/plan/lower/per_sample/factored_sums.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/fail.h"
#include "plait/rewrite/simplify/final.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// In multiply-adds for one example. Made in full, a gradient is written once and read twice. From
// its factors, it takes a Gram matrix of each, and perhaps a scaled copy of the narrower one in two
// parts.
bool gram_matrices_are_cheaper(const GraphData& graph, const BatchSum& sum,
                               const PlanOptions& options) {
  const FactorSizes all = sizes_of(graph, sum);
  const auto tokens = static_cast<double>(all.tokens);
  const auto rows = static_cast<double>(all.rows);
  const auto columns = static_cast<double>(all.columns);
  const DType dtype = graph.types[sum.terms[0].source->results[0]].dtype;
  const double move = move_cost(dtype, options.target);
  const auto is_product = [](const BatchTerm& term) { return !is_scatter(term) && !term.is_made; };
  const auto first = std::ranges::find_if(sum.terms, is_product);
  if (first == sum.terms.end()) {
    // An embedding alone: its rows are compared and scattered, and never multiplied.
    return tokens * ((tokens + 4 * move) * columns + 8 * move * tokens) < 3 * move * rows * columns;
  }
  const double in_full = (tokens + 3 * move) * rows * columns;
  const double gram = tokens * (tokens + move) * (rows + columns) + 8 * move * tokens * tokens;
  const double total =
      has_weighted_sums(graph, *first, options)
          ? 1.2 * tokens * rows * columns
          : 2 * tokens * rows * columns + 3 * move * tokens * std::min(rows, columns);
  return gram + total < in_full;
}

// A tied embedding stays factored where the head's gradient is better made. Adding the two up would
// take a tensor of twice the size, and several passes over it.
void make_heads_in_full(const GraphData& graph, std::vector<BatchSum>& sums,
                        const PlanOptions& options) {
  std::set<const Node*> heads;
  for (const BatchSum& sum : sums) {
    if (sum.kind != BatchSum::Kind::squares || sum.terms.size() < 2 ||
        std::ranges::count_if(sum.terms, is_scatter) + 1 != std::ssize(sum.terms) ||
        gram_matrices_are_cheaper(graph, sum, options)) {
      continue;
    }
    heads.insert(std::ranges::find_if_not(sum.terms, is_scatter)->source);
  }
  for (BatchSum& sum : sums) {
    for (BatchTerm& term : sum.terms) term.is_made = heads.contains(term.source);
  }
}

bool is_wanted(const GraphData& graph, const BatchSum& sum, const PlanOptions& options) {
  const auto is_marked = [](const BatchTerm& term) {
    return std::ranges::count(term.path, Op::per_sample_gradient, &Node::op) > 0;
  };
  if (!options.relaxed && !std::ranges::all_of(sum.terms, is_marked)) return false;
  if (sum.kind == BatchSum::Kind::total) {
    return options.optimizations.per_sample_sums && can_factor_total(graph, sum, options);
  }
  return options.optimizations.per_sample_norms && can_factor_squares(graph, sum) &&
         gram_matrices_are_cheaper(graph, sum, options);
}

// A node that can be computed from the factors of the gradients that it reads.
struct Rewrite {
  const char* label;
  std::vector<const Node*> sources;
  ValueIds reads;
  std::function<Tensor(const Replayer&)> record;
};
using Rewrites = std::map<NodeId, Rewrite>;

Rewrite rewrite_of(const DefUse& links, const BatchSum& sum, const PlanOptions& options) {
  const bool totals = sum.kind == BatchSum::Kind::total;
  Rewrite rewrite = {.label = totals ? "per-sample sum" : "per-sample norm",
                     .record = [&links, &options, sum, totals](const Replayer& values) {
                       return totals ? factored_total(links.graph(), sum, values, options)
                                     : factored_squares(links, sum, values, options);
                     }};
  for (const BatchTerm& term : sum.terms) {
    if (!term.is_made) rewrite.sources.push_back(term.source);
    std::ranges::copy(term.is_made ? term.source->results : term.source->operands,
                      std::back_inserter(rewrite.reads));
    for (const ExampleWeight& weight : term.weights) rewrite.reads.push_back(weight.value);
  }
  return rewrite;
}

Rewrites find_rewrites(const DefUse& links, const std::vector<BatchSum>& sums,
                       const PlanOptions& options) {
  const GraphData& graph = links.graph();
  Rewrites rewrites;
  std::set<NodeId> batch_sums;
  std::set<const Node*> with_norms;
  for (const BatchSum& sum : sums) {
    batch_sums.insert(sum.node);
    if (!is_wanted(graph, sum, options)) continue;
    const Rewrite& added = rewrites[sum.node] = rewrite_of(links, sum, options);
    if (sum.kind == BatchSum::Kind::squares)
      with_norms.insert(added.sources.begin(), added.sources.end());
  }
  if (!options.relaxed || !options.optimizations.per_sample_products) return rewrites;
  for (const FactoredReader& reader : find_factored_readers(graph, options.target)) {
    // A factored norm allows only for the rounding of `factored_total`.
    const auto has_norm = [&](const Node* source) { return with_norms.contains(source); };
    if (batch_sums.contains(reader.node) ||
        (reader.sums_examples() && std::ranges::any_of(reader.sources(), has_norm)))
      continue;
    rewrites[reader.node] = {"per-sample product", reader.sources(), reader.factors(),
                             [&graph, &options, reader](const Replayer& values) {
                               return record_reader(graph, reader, values, options.target);
                             }};
  }
  return rewrites;
}

// By value, if these nodes were rewritten.
std::vector<bool> find_needed_values(const GraphData& graph, const Rewrites& rewrites) {
  std::vector<bool> needed(graph.types.size());
  for (const NamedValue& output : graph.outputs) needed[output.value] = true;
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.results, [&](ValueId value) { return needed[value]; })) continue;
    for (const ValueId value : rewrites.contains(id) ? rewrites.at(id).reads : node.operands)
      needed[value] = true;
  }
  return needed;
}

// The same dot_general, as a transpose of the one that lies the other way round.
Tensor with_operands_exchanged(const Node& node, const Tensors& operands) {
  const Attributes& own = node.attributes;
  const Attributes exchanged = own.with("lhs_batch", own.ints("rhs_batch"))
                                   .with("lhs_contract", own.ints("rhs_contract"))
                                   .with("rhs_batch", own.ints("lhs_batch"))
                                   .with("rhs_contract", own.ints("lhs_contract"));
  const Tensors both = {operands[1], operands[0]};
  const auto [batch, rows, columns] = MatmulAxes(exchanged, types_of(both)).result;
  return transpose(record(Op::dot_general, {both[0], both[1]}, exchanged),
                   joined(batch, columns, rows));
}

// The first node that needs `source` in full and does not just pass it on, or null for an output.
const Node* reader_in_full(const GraphData& graph, const Node& source, const Rewrites& rewrites,
                           const std::vector<bool>& needed) {
  std::set<ValueId> whole = {source.results[0]};
  for (auto id = static_cast<NodeId>(&source - graph.nodes.data()); id < std::ssize(graph.nodes);
       ++id) {
    const Node& node = graph.nodes[id];
    const auto is_whole = [&](ValueId value) { return whole.contains(value); };
    if (!needed[node.results[0]] || rewrites.contains(id) ||
        std::ranges::none_of(node.operands, is_whole))
      continue;
    if (!only_rearranges(node.op) && node.op != Op::per_sample_gradient &&
        !is_dispensable_cast(graph, node))
      return &node;
    whole.insert(node.results[0]);
  }
  return nullptr;
}

// One line for each product of which some sum or reader is not factored.
void explain(const GraphData& graph, const std::vector<BatchSum>& sums, const Rewrites& rewrites,
             const PlanOptions& options, std::vector<std::string>& declined) {
  const std::vector<bool> needed = find_needed_values(graph, rewrites);
  std::map<const Node*, std::string> reasons;
  for (const BatchSum& sum : sums) {
    if (is_wanted(graph, sum, options)) continue;
    const bool is_total = sum.kind == BatchSum::Kind::total;
    for (const BatchTerm& term : sum.terms) {
      reasons[term.source] =
          is_total ? "its factors are f16, which a weight could take out of range"
          : can_factor_squares(graph, sum)
              ? absl::StrCat("Gram matrices of ", sizes_of(graph, sum).tokens, " tokens cost more")
              : "its terms have other weights or layouts";
    }
  }
  for (const auto& [id, rewrite] : rewrites) {
    for (const Node* source : rewrite.sources) {
      if (!needed[source->results[0]] || reasons.contains(source)) continue;
      const Node* reader = reader_in_full(graph, *source, rewrites, needed);
      reasons[source] = reader == nullptr ? "it is an output"
                                          : absl::StrCat(location_prefix(reader->provenance),
                                                         info(reader->op).name, " reads it");
    }
  }
  for (const auto& [source, reason] : reasons) {
    declined.push_back(absl::StrCat(location_prefix(source->provenance), "the per-sample gradient ",
                                    to_string(graph.types[source->results[0]]),
                                    " is made in full, since ", reason, "."));
  }
}

GraphData factor(GraphData graph, const PlanOptions& options, std::vector<std::string>* declined) {
  const bool has_marks = std::ranges::count(graph.nodes, Op::per_sample_gradient, &Node::op) > 0;
  if (!options.relaxed && !has_marks) return graph;
  std::vector<BatchSum> sums = find_batch_sums(graph);
  make_heads_in_full(graph, sums, options);
  const DefUse links(graph);
  Rewrites rewrites = find_rewrites(links, sums, options);
  if (declined != nullptr) explain(graph, sums, rewrites, options, *declined);
  // A tensor that is made anyway serves all its readers. That is faster, and its norms are then
  // those of exactly what is added up.
  for (size_t dropped = 1; dropped > 0 && !rewrites.empty();) {
    const std::vector<bool> needed = find_needed_values(graph, rewrites);
    const auto is_made = [&](const Node* source) { return needed[source->results[0]]; };
    dropped = std::erase_if(rewrites, [&](const auto& entry) {
      return std::ranges::any_of(entry.second.sources, is_made);
    });
  }
  // One that is made should lie as its sum does.
  std::set<const Node*> to_transpose;
  for (const BatchSum& sum : sums) {
    for (const BatchTerm& term : sum.terms) {
      if (sum.kind == BatchSum::Kind::total && is_better_transposed(graph, term))
        to_transpose.insert(term.source);
    }
  }
  if (rewrites.empty() && to_transpose.empty() && !has_marks) return graph;

  GraphData factored = replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (node.op == Op::per_sample_gradient) return values.tensors_of(node.operands);
    const auto entry = rewrites.find(static_cast<NodeId>(&node - graph.nodes.data()));
    if (entry == rewrites.end() && to_transpose.contains(&node))
      return Tensors{with_operands_exchanged(node, values.tensors_of(node.operands))};
    if (entry == rewrites.end()) return Tensors{};
    const Rewriting in_place_of(node, entry->second.label);
    const TensorType& type = graph.types[node.results[0]];
    return Tensors{converted(reshape(entry->second.record(values), type.shape), type.dtype)};
  });
  return simplify_for_execution(std::move(factored), /*relaxed=*/false);
}

}  // namespace

GraphData factor_per_sample_sums(GraphData graph, const PlanOptions& options) {
  return factor(std::move(graph), options, nullptr);
}

GraphData factor_and_explain(GraphData graph, const PlanOptions& options,
                             std::vector<std::string>& declined) {
  return factor(std::move(graph), options, &declined);
}

}  // namespace plait::internal
