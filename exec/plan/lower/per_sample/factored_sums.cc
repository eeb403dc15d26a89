#include <algorithm>
#include <optional>

#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/per_sample/factored_sums.h"
#include "plait/exec/plan/lower/per_sample/weighted_matmul.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// The axes of a term's source besides the batch. Each group holds a matrix of its own.
struct TermAxes {
  Ints groups;
  Ints rows;
  Ints columns;
};

TermAxes axes_of(const GraphData& graph, const BatchTerm& term) {
  const Node& node = *term.source;
  if (is_scatter(term)) {
    const int64_t rows = node.attributes.integer("axis");
    return {{}, {rows}, without(range(graph.types[node.results[0]].rank()), {term.axis, rows})};
  }
  const MatmulAxes::Side axes = MatmulAxes(node.attributes, graph.types_of(node.operands)).result;
  return {without(axes.batch, {term.axis}), axes.contracted, axes.free};
}

// Tells how a term's matrices lie in the summed tensor.
Index arrangement_of(const GraphData& graph, const BatchTerm& term, bool transposed) {
  const auto [groups, rows, columns] = axes_of(graph, term);
  return position_after(graph, term.source->results[0],
                        {groups, transposed ? columns : rows, transposed ? rows : columns},
                        term.path);
}

// Whether each example's matrix, or its transpose, lies there in row-major order.
bool lies_in_order(const GraphData& graph, const BatchTerm& term, bool transposed) {
  const auto [groups, rows, columns] = axes_of(graph, term);
  const Shape& shape = graph.types[term.source->results[0]].shape;
  const Shape extents = {product(picked(shape, groups)),
                         product(picked(shape, transposed ? columns : rows)),
                         product(picked(shape, transposed ? rows : columns))};
  return arrangement_of(graph, term, transposed) == row_major_layout(extents);
}

// The term whose rows and columns the others follow. A scatter_add cannot be transposed.
const BatchTerm& leading_term(const BatchSum& sum) {
  const auto scatter = std::ranges::find_if(sum.terms, is_scatter);
  return scatter == sum.terms.end() ? sum.terms[0] : *scatter;
}

Factors factors_of(const GraphData& graph, const BatchTerm& term, const Replayer& values) {
  const Tensors operands = values.tensors_of(term.source->operands);
  if (is_scatter(term)) {
    const TermAxes axes = axes_of(graph, term);
    const Tensor ids = broadcast_to(checked_rows(graph, *term.source, values),
                                    with_ones_at(operands[2].shape(), axes.columns));
    return {converted(as_stack(ids, {term.axis}, axes.rows, axes.columns), i64),
            as_stack(operands[2], {term.axis}, axes.rows, axes.columns)};
  }
  const MatmulAxes axes(term.source->attributes, graph.types_of(term.source->operands));
  const auto factor = [&](const Tensor& operand, const MatmulAxes::Side& side) {
    const Ints stack = joined({side.batch[term.axis]}, without(side.batch, {term.axis}));
    return as_stack(operand, stack, side.contracted, side.free);
  };
  return {factor(operands[0], axes.lhs), factor(operands[1], axes.rhs)};
}

// If the right factor is the patches of one image for each matrix, and they are more bytes than the
// Gram matrix of its pixels.
std::optional<Patches> patches_of(const DefUse& links, const BatchTerm& term, const Tensor& factor,
                                  const Replayer& values) {
  ViewPath path;
  const Node* unfold = links.producer(term.source->operands[1]);
  for (; unfold != nullptr && only_rearranges(unfold->op);
       unfold = links.producer(unfold->operands[0]))
    path.insert(path.begin(), unfold);
  if (unfold == nullptr || unfold->op != Op::unfold) return std::nullopt;
  // As exec/plan/lower/convolution.cc has them: [batch, 1, groups, channels, positions, window].
  const auto rank = std::ssize(unfold->attributes.ints("window"));
  const Shape& shape = links.type(unfold->results[0]).shape;
  const MatmulAxes axes(term.source->attributes, links.graph().types_of(term.source->operands));
  if (std::ssize(shape) != 4 + 2 * rank || shape[1] != 1 || term.axis != 0 ||
      axes.rhs.batch != Ints{0, 1} || axes.rhs.contracted != Ints{2} ||
      product(head(shape, 3)) != factor.size(0) ||
      position_after(links.graph(), unfold->results[0],
                     {{0, 2}, range(4, 4 + rank), joined(range(4 + rank, 4 + 2 * rank), {3})},
                     path) != row_major_layout(factor.shape())) {
    return std::nullopt;
  }
  Patches patches = {values.tensors_of(unfold->operands)[0], Ints(rank), Ints(rank),
                     unfold->attributes};
  if (const Node* pad = links.producer(unfold->operands[0], Op::pad);
      pad != nullptr && pad->attributes.scalar("value").to_double() == 0 &&
      pad->attributes.ints("interior") == Ints(4 + rank) &&
      head(links.type(pad->operands[0]).shape, 4) == head(shape, 4)) {
    patches = {values.tensors_of(pad->operands)[0], tail(pad->attributes.ints("low"), rank),
               tail(pad->attributes.ints("high"), rank), unfold->attributes};
  }
  const Shape spatial = tail(patches.image.shape(), rank);
  patches.image = reshape(patches.image, joined({factor.size(0), shape[3]}, spatial));
  const int64_t pixels = product(spatial);
  return pixels * (shape[3] + 4 * pixels) < factor.size(1) * factor.size(2) ? std::optional(patches)
                                                                            : std::nullopt;
}

Tensor wide(const Tensor& x) { return converted(x, accumulator_type(x.dtype())); }

Weighting weighting_of(const BatchTerm& term, int64_t size, const Replayer& values) {
  Weighting all;
  for (const auto& [value, op] : term.weights) {
    const Tensor weight =
        broadcast_to(reshape(wide(values.tensors_of({value})[0]), {-1, 1, 1}), {size, 1, 1});
    if (op == Op::where) {
      all.keeps = all.keeps ? logical_and(*all.keeps, weight) : weight;
    } else if (all.scale) {
      all.scale = op == Op::divide ? *all.scale / weight : *all.scale * weight;
    } else {
      all.scale = op == Op::divide ? 1 / weight : weight;
    }
  }
  return all;
}

// Several terms are one term with all their tokens, which takes care of their cross terms.
std::optional<Factors> with_all_tokens(const std::vector<Factors>& terms) {
  if (terms.empty()) return std::nullopt;
  if (terms.size() == 1) return terms[0];
  Tensors left;
  Tensors right;
  for (const Factors& term : terms) {
    left.push_back(term.left);
    right.push_back(term.right);
  }
  return Factors{concat(left, 1), concat(right, 1)};
}

// A term that is made in full, as [batch x groups, rows, columns].
Tensor made_term(const GraphData& graph, const BatchTerm& term, const Replayer& values) {
  const auto [groups, rows, columns] = axes_of(graph, term);
  const Tensor made = values.tensors_of(term.source->results)[0];
  return wide(as_stack(made, joined({term.axis}, groups), rows, columns));
}

// A product's sum over the batch, as [groups, rows, columns].
Tensor total_of_product(const GraphData& graph, const BatchTerm& term, const Weighting& weighting,
                        int64_t size, const Replayer& values, const PlanOptions& options) {
  if (term.is_made) {
    const Tensor terms = weighting.scaled(weighting.masked(made_term(graph, term, values)));
    return sum(reshape(terms, {size, -1, terms.size(1), terms.size(2)}), 0);
  }
  const Factors factors = factors_of(graph, term, values);
  if (!is_better_transposed(graph, term)) return weighted_matmul(factors, weighting, size, options);
  return swap_axes(weighted_matmul({factors.right, factors.left}, weighting, size, options), 1, 2);
}

Tensor with_rows_added(const Tensor& table, const Factors& factors, const Weighting& weighting) {
  const Tensor updates = weighting.masked(weighting.scaled(wide(factors.right)));
  const Tensor ids = reshape(factors.left, {-1, 1});
  return scatter_add(table, 0, ids, reshape(updates, {-1, table.size(1)}));
}

// Takes a term's total along its path, as if the batch had one example.
Tensor along_path(const GraphData& graph, const BatchTerm& term, Tensor total) {
  const auto [groups, rows, columns] = axes_of(graph, term);
  const Ints order = joined({term.axis}, groups, joined(rows, columns));
  int64_t axis = term.axis;
  const Shape shape = with_ones_at(graph.types[term.source->results[0]].shape, {axis});
  total = transpose(reshape(total, picked(shape, order)), inverse_permutation(order));
  for (const Node* view : term.path) {
    axis = axis_after(graph, *view, axis);
    total = view->op == Op::transpose
                ? transpose(total, view->attributes.ints("permutation"))
                : reshape(total, with_ones_at(graph.types[view->results[0]].shape, {axis}));
  }
  return total;
}

int64_t tokens_of(const GraphData& graph, const BatchTerm& term) {
  const Node& node = *term.source;
  return is_scatter(term) ? graph.types[node.operands[2]].shape[node.attributes.integer("axis")]
                          : product(picked(graph.types[node.operands[0]].shape,
                                           node.attributes.ints("lhs_contract")));
}

}  // namespace

bool is_better_transposed(const GraphData& graph, const BatchTerm& term) {
  return !is_scatter(term) && !lies_in_order(graph, term, false) &&
         lies_in_order(graph, term, true);
}

bool has_weighted_sums(const GraphData& graph, const BatchTerm& term, const PlanOptions& options) {
  const TensorType& type = graph.types[term.source->results[0]];
  return weighs_the_sums(graph.types[term.source->operands[0]].dtype,
                         product(picked(type.shape, axes_of(graph, term).groups)),
                         tokens_of(graph, term), options);
}

Tensor checked_rows(const GraphData& graph, const Node& scatter, const Replayer& values) {
  const Rewriting in_place_of(scatter);
  const int64_t size = graph.types[scatter.results[0]].shape[scatter.attributes.integer("axis")];
  return record(Op::check_index, {values.tensors_of({scatter.operands[1]})[0]}, {{"size", size}});
}

FactorSizes sizes_of(const GraphData& graph, const BatchSum& sum) {
  const BatchTerm& leader = leading_term(sum);
  const TermAxes axes = axes_of(graph, leader);
  const Shape& shape = graph.types[leader.source->results[0]].shape;
  FactorSizes sizes{0, product(picked(shape, axes.rows)), product(picked(shape, axes.columns))};
  for (const BatchTerm& term : sum.terms) sizes.tokens += term.is_made ? 0 : tokens_of(graph, term);
  return sizes;
}

bool can_factor_squares(const GraphData& graph, const BatchSum& sum) {
  const BatchTerm& leader = leading_term(sum);
  const Index arrangement = arrangement_of(graph, leader, false);
  const auto scatters = std::ranges::count_if(sum.terms, is_scatter);
  if (std::ranges::any_of(sum.terms, &BatchTerm::is_made) &&
      (scatters == 0 || scatters + 1 != std::ssize(sum.terms))) {
    return false;
  }
  return std::ranges::all_of(sum.terms, [&](const BatchTerm& term) {
    return term.weights == leader.weights &&
           (arrangement_of(graph, term, false) == arrangement ||
            (!is_scatter(term) && arrangement_of(graph, term, true) == arrangement));
  });
}

// f16 has too small a range for a factor that is scaled by an unknown weight.
bool can_factor_total(const GraphData& graph, const BatchSum& sum, const PlanOptions& options) {
  return std::ranges::none_of(sum.terms, [&](const BatchTerm& term) {
    const auto scales = [](const ExampleWeight& weight) { return weight.op != Op::where; };
    return std::ranges::any_of(term.weights, scales) && !is_scatter(term) && !term.is_made &&
           graph.types[term.source->operands[0]].dtype == f16 &&
           !has_weighted_sums(graph, term, options);
  });
}

Tensor factored_squares(const DefUse& links, const BatchSum& sum, const Replayer& values,
                        const PlanOptions& options) {
  const GraphData& graph = links.graph();
  const BatchTerm& leader = leading_term(sum);
  const Index arrangement = arrangement_of(graph, leader, false);
  std::vector<Factors> products;
  std::vector<Factors> scatters;
  std::optional<Tensor> made;
  for (const BatchTerm& term : sum.terms) {
    const bool is_transposed = arrangement_of(graph, term, false) != arrangement;
    if (term.is_made) {
      const Tensor own = made_term(graph, term, values);
      made = is_transposed ? swap_axes(own, 1, 2) : own;
      continue;
    }
    Factors factors = factors_of(graph, term, values);
    if (is_transposed) std::swap(factors.left, factors.right);
    if (sum.terms.size() == 1 && !is_scatter(term))
      factors.patches = patches_of(links, term, factors.right, values);
    (is_scatter(term) ? scatters : products).push_back(std::move(factors));
  }
  const Tensor by_group =
      made ? squared_norms_of_made(*made, with_all_tokens(scatters).value(), options)
           : squared_norms(with_all_tokens(products), with_all_tokens(scatters), options);
  const Tensor squares = reshape(plait::sum(reshape(by_group, {sum.size, -1}), 1), {-1, 1, 1});
  const Weighting weighting = weighting_of(leader, sum.size, values);
  return weighting.masked(weighting.scaled(weighting.scaled(squares)));
}

Tensor factored_total(const GraphData& graph, const BatchSum& sum, const Replayer& values,
                      const PlanOptions& options) {
  std::vector<BatchTerm> terms = sum.terms;
  std::ranges::stable_sort(terms, {}, is_scatter);
  std::optional<Tensor> total;
  for (const BatchTerm& term : terms) {
    const Weighting weighting = weighting_of(term, sum.size, values);
    Tensor part;
    if (is_scatter(term)) {
      const Factors factors = factors_of(graph, term, values);
      const Shape shape = {graph.types[term.source->results[0]].shape[axes_of(graph, term).rows[0]],
                           factors.right.size(2)};
      // The rows go straight into the sum so far.
      const bool continues = total && lies_in_order(graph, term, /*transposed=*/false);
      const Tensor table = continues ? reshape(*total, shape)
                                     : zeros(shape, accumulator_type(factors.right.dtype()));
      part = with_rows_added(table, factors, weighting);
      if (continues) total.reset();
    } else {
      part = total_of_product(graph, term, weighting, sum.size, values, options);
    }
    part = along_path(graph, term, part);
    total = total ? *total + part : part;
  }
  return total.value();
}

}  // namespace plait::internal
