#include <algorithm>
#include <optional>

#include "plait/exec/plan/lower/per_sample/factored_sums.h"
#include "plait/exec/plan/lower/per_sample/gram_norms.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

bool is_scatter(const BatchTerm& term) { return term.source->op == Op::scatter_add; }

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

Tensor wide(const Tensor& x) { return converted(x, accumulator_type(x.dtype())); }

// What a term's weights come to, each as [batch, 1, 1].
struct Weighting {
  std::optional<Tensor> scale;
  std::optional<Tensor> keeps;

  // `x` has the batch as the outer part of axis 0.
  Tensor scaled(const Tensor& x) const {
    return scale ? like(x, by_example(wide(x), *scale) * *scale) : x;
  }
  Tensor masked(const Tensor& x) const {
    return keeps ? like(x, where(*keeps, by_example(x, *keeps), 0)) : x;
  }

 private:
  static Tensor by_example(const Tensor& x, const Tensor& weight) {
    return reshape(x, {weight.size(0), -1, x.size(2)});
  }
  static Tensor like(const Tensor& model, const Tensor& x) { return reshape(x, model.shape()); }
};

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
  Tensors left;
  Tensors right;
  for (const Factors& term : terms) {
    left.push_back(term.left);
    right.push_back(term.right);
  }
  return Factors{concat(left, 1), concat(right, 1)};
}

// [batch x groups, tokens, width] to [groups, batch x tokens, width].
Tensor with_batch_as_tokens(const Tensor& factor, int64_t size) {
  return as_stack(reshape(factor, {size, -1, factor.size(1), factor.size(2)}), {1}, {0, 2}, {3});
}

// The sum over the batch of weight * L'R, as [groups, rows, columns].
Tensor total_of_products(Factors factors, const Weighting& weighting, int64_t size) {
  const DType dtype = factors.left.dtype();
  const bool scales_left = factors.left.size(2) < factors.right.size(2);
  Tensor& narrow = scales_left ? factors.left : factors.right;
  const bool is_split = weighting.scale && is_half(dtype);
  narrow = weighting.scaled(narrow);
  // Both, since 0 x NaN is NaN.
  factors = {weighting.masked(factors.left), weighting.masked(factors.right)};
  if (is_split) {
    // Tokens may cancel, and then a factor that is rounded again breaks the clipping bound. The
    // rest that rounding leaves over goes through the same product.
    const Tensor high = converted(narrow, dtype);
    narrow = concat({high, converted(narrow - wide(high), dtype)}, 2);
  }
  const Tensor left = swap_axes(with_batch_as_tokens(factors.left, size), 1, 2);
  Tensor total =
      batched_matmul(left, with_batch_as_tokens(factors.right, size), accumulator_type(dtype));
  if (!is_split) return total;
  const int64_t axis = scales_left ? 1 : 2;
  const int64_t half = total.size(axis) / 2;
  const Tensor high = slice(total, axis, 0, half);
  return high + slice(total, axis, half, 2 * half);
}

Tensor total_of_rows(const Factors& factors, const Weighting& weighting, int64_t rows) {
  const Tensor updates = weighting.masked(weighting.scaled(wide(factors.right)));
  const int64_t columns = updates.size(2);
  const Tensor table = zeros({rows, columns}, updates.dtype());
  const Tensor ids = reshape(factors.left, {-1, 1});
  return scatter_add(table, 0, ids, reshape(updates, {-1, columns}));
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

}  // namespace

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
  for (const BatchTerm& term : sum.terms) {
    const Node& node = *term.source;
    sizes.tokens += is_scatter(term)
                        ? graph.types[node.operands[2]].shape[node.attributes.integer("axis")]
                        : product(picked(graph.types[node.operands[0]].shape,
                                         node.attributes.ints("lhs_contract")));
  }
  return sizes;
}

bool can_factor_squares(const GraphData& graph, const BatchSum& sum) {
  const BatchTerm& leader = leading_term(sum);
  const Index arrangement = arrangement_of(graph, leader, false);
  return std::ranges::all_of(sum.terms, [&](const BatchTerm& term) {
    return term.weights == leader.weights &&
           (arrangement_of(graph, term, false) == arrangement ||
            (!is_scatter(term) && arrangement_of(graph, term, true) == arrangement));
  });
}

// f16 has too small a range for a factor that is scaled by an unknown weight.
bool can_factor_total(const GraphData& graph, const BatchSum& sum) {
  return std::ranges::none_of(sum.terms, [&](const BatchTerm& term) {
    const auto scales = [](const ExampleWeight& weight) { return weight.op != Op::where; };
    return std::ranges::any_of(term.weights, scales) && !is_scatter(term) &&
           graph.types[term.source->operands[0]].dtype == f16;
  });
}

Tensor factored_squares(const GraphData& graph, const BatchSum& sum, const Replayer& values,
                        const PlanOptions& options) {
  const BatchTerm& leader = leading_term(sum);
  const Index arrangement = arrangement_of(graph, leader, false);
  std::vector<Factors> products;
  std::vector<Factors> scatters;
  for (const BatchTerm& term : sum.terms) {
    Factors factors = factors_of(graph, term, values);
    if (arrangement_of(graph, term, false) != arrangement) std::swap(factors.left, factors.right);
    (is_scatter(term) ? scatters : products).push_back(std::move(factors));
  }
  const Tensor by_group =
      squared_norms(with_all_tokens(products), with_all_tokens(scatters), options);
  const Tensor squares = reshape(plait::sum(reshape(by_group, {sum.size, -1}), 1), {-1, 1, 1});
  const Weighting weighting = weighting_of(leader, sum.size, values);
  return weighting.masked(weighting.scaled(weighting.scaled(squares)));
}

Tensor factored_total(const GraphData& graph, const BatchSum& sum, const Replayer& values) {
  std::optional<Tensor> total;
  for (const BatchTerm& term : sum.terms) {
    const Factors factors = factors_of(graph, term, values);
    const Weighting weight = weighting_of(term, sum.size, values);
    const Shape& shape = graph.types[term.source->results[0]].shape;
    const Tensor part = along_path(
        graph, term,
        is_scatter(term) ? total_of_rows(factors, weight, shape[axes_of(graph, term).rows[0]])
                         : total_of_products(factors, weight, sum.size));
    total = total ? *total + part : part;
  }
  return total.value();
}

}  // namespace plait::internal
