// A gradient stays a network through each op that is linear in it, up to a reader that shrinks it.
#include "plait/exec/plan/lower/per_sample/factored_readers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/per_sample/batch_sums.h"
#include "plait/exec/plan/lower/per_sample/contraction_order.h"
#include "plait/graph/flops.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// In one piece. A weight that is used n times gives n squared in a Gram matrix.
constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxFactorsToFollow = 8;

using Terms = std::vector<Network>;
using Maybe = std::optional<FactoredValue>;

template <class Visit>
void for_each_term(const FactoredValue& value, const Visit& visit) {
  for (const Terms& piece : value.pieces) std::ranges::for_each(piece, visit);
}

// `change` may give nothing, and then so does this.
template <class Change>
Maybe with_each_term(FactoredValue value, const Change& change) {
  for (Terms& piece : value.pieces) {
    for (Network& term : piece) {
      std::optional<Network> changed = change(std::move(term));
      if (!changed) return std::nullopt;
      term = *std::move(changed);
    }
  }
  return value;
}

// Those with which an operand of this rank broadcasts.
Ints last_axes(int64_t rank, int64_t of) { return range(of - rank, of); }

// A norm from Gram matrices can come out too small, so it is left to the sums that bound that
// error.
bool is_a_norm(const Network& term) {
  for (const GradientUse& use : term.gradients) {
    const auto is_twin = [&](const GradientUse& other) {
      return &other != &use && other.source == use.source && other.examples == use.examples;
    };
    if (!use.tokens.empty() && std::ranges::any_of(term.gradients, is_twin)) return true;
  }
  return false;
}

class ReaderFinder {
 public:
  ReaderFinder(const GraphData& graph, const Target& target)
      : graph_(graph), links_(graph), target_(target) {}

  std::vector<FactoredReader> find() {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      int64_t largest = 0;
      for (const ValueId operand : node.operands) {
        if (factored_.contains(operand)) largest = std::max(largest, type(operand).num_elements());
      }
      const ValueId result = node.results[0];
      if (type(result).num_elements() == 0) continue;
      if (const Maybe source = as_source(node)) {
        factored_[result] = *source;
      } else if (const Maybe value = largest > 0 ? follow(node) : std::nullopt) {
        const bool shrinks = (node.op == Op::sum || node.op == Op::dot_general) &&
                             2 * type(result).num_elements() <= largest;
        if (shrinks) {
          candidates_.push_back({id, *value});
        } else {
          factored_[result] = *value;
        }
      }
    }
    std::vector<FactoredReader> readers = those_that_pay();
    for (size_t i = 0; i < readers.size(); ++i) {
      if (auto next = next_matmul(readers[i])) readers.push_back(*std::move(next));
    }
    return readers;
  }

 private:
  const TensorType& type(ValueId value) const { return graph_.types[value]; }

  Network leaf(ValueId value) const { return Network::of_value(value, type(value).shape); }
  FactoredValue whole(ValueId value) const { return {{{leaf(value)}}}; }

  struct Einsum {
    std::vector<Ints> operands;
    Ints result;
  };

  Einsum einsum_of_matmul(const Node& node) const {
    const MatmulAxes axes(node.attributes, graph_.types_of(node.operands));
    const int64_t rank = type(node.results[0]).rank();
    Einsum spec = {{}, range(rank)};
    for (const auto& [side, free] :
         {std::pair(axes.lhs, axes.result.contracted), {axes.rhs, axes.result.free}}) {
      const Ints numbers =
          joined(axes.result.batch, range(rank, rank + std::ssize(side.contracted)), free);
      spec.operands.push_back(
          picked(numbers, inverse_permutation(joined(side.batch, side.contracted, side.free))));
    }
    return spec;
  }

  // A product for each example that is larger than its factors, or a table of zeros but for some
  // rows.
  Maybe as_source(const Node& node) const {
    const auto size = [&](ValueId value) { return type(value).num_elements(); };
    const auto is_plain = [&](ValueId value) {
      return !factored_.contains(value) && size(value) > 0;
    };
    if (!is_float(type(node.results[0]).dtype) || !std::ranges::all_of(node.operands, is_plain))
      return std::nullopt;
    if (node.op == Op::scatter_add) return as_embedding_gradient(node);
    if (node.op != Op::dot_general || node.attributes.ints("lhs_batch").empty() ||
        size(node.results[0]) <= size(node.operands[0]) + size(node.operands[1])) {
      return std::nullopt;
    }
    const Einsum spec = einsum_of_matmul(node);
    Network term =
        product_of({leaf(node.operands[0]), leaf(node.operands[1])}, spec.operands, spec.result)
            .value();
    GradientUse use = {&node};
    for (size_t axis = 0; axis < node.attributes.ints("lhs_batch").size(); ++axis)
      use.examples = joined(use.examples, term.axes[axis]);
    for (const int64_t label : term.factors[0].labels) {
      if (!contains(term.kept_labels(), label)) use.tokens.push_back(label);
    }
    term.gradients = {use};
    return FactoredValue{{{term}}};
  }

  Maybe as_embedding_gradient(const Node& node) const {
    const int64_t axis = node.attributes.integer("axis");
    const Shape& shape = type(node.results[0]).shape;
    if (axis == 0 || shape[axis] == 1 || !scatters_rows_into_zeros(links_, node, 0))
      return std::nullopt;
    const Ints numbers = range(std::ssize(shape));
    Network term =
        product_of({leaf(node.operands[1]), leaf(node.operands[2])}, {numbers, numbers}, numbers)
            .value();
    term.gradients = {{&node, term.axes[0], term.axes[axis]}};
    term.axes[axis] = term.add_labels({shape[axis]})[0];
    term.factors[0].scatter = &node;
    term.factors[0].row = term.axes[axis];
    return FactoredValue{{{term}}};
  }

  Maybe follow(const Node& node) const {
    const ValueId first = node.operands[0];
    const Shape& shape = type(node.results[0]).shape;
    const int64_t rank = std::ssize(shape);
    switch (node.op) {
      case Op::cast:
        return is_dispensable_cast(graph_, node) ? Maybe(factored_.at(first)) : std::nullopt;
      case Op::negate:
        return with_each_term(factored_.at(first), [](Network term) {
          term.is_negated = !term.is_negated;
          return term;
        });
      case Op::reshape:
        return follow_reshape(factored_.at(first), type(first).shape, shape);
      case Op::slice:
        return follow_slice(node);
      case Op::concat:
        return follow_concat(node);
      case Op::add:
        return follow_add(node);
      case Op::transpose:
        return follow_product({first}, {{range(rank)}, node.attributes.ints("permutation")});
      case Op::sum:
        return follow_product({first},
                              {{range(type(first).rank())},
                               without(range(type(first).rank()), node.attributes.ints("axes"))});
      case Op::square:
        return follow_product({first, first}, {{range(rank), range(rank)}, range(rank)});
      case Op::dot_general:
        return follow_product(node.operands, einsum_of_matmul(node));
      case Op::divide:
      case Op::multiply:
        if (node.op == Op::divide && factored_.contains(node.operands[1])) return std::nullopt;
        return follow_product(
            node.operands,
            {{last_axes(type(first).rank(), rank), last_axes(type(node.operands[1]).rank(), rank)},
             range(rank)},
            node.op == Op::divide);
      default:
        return std::nullopt;
    }
  }

  static Maybe follow_reshape(FactoredValue value, const Shape& from, const Shape& to) {
    const int64_t old = value.axis;
    if (old >= 0) value.axis = same_axis(from, old, to);
    if (old >= 0 && value.axis < 0) return std::nullopt;
    return with_each_term(value, [&](Network term) {
      Shape shape = to;
      if (old >= 0) shape[value.axis] = term.shape()[old];
      return reshaped(std::move(term), shape);
    });
  }

  Maybe follow_slice(const Node& node) const {
    Maybe value = factored_.at(node.operands[0]);
    const Shape& shape = type(node.results[0]).shape;
    for (int64_t axis = 0; value && axis < std::ssize(shape); ++axis) {
      if (shape[axis] == type(node.operands[0]).shape[axis]) continue;
      if (node.attributes.ints("step")[axis] != 1 || axis == value->axis) return std::nullopt;
      value = with_each_term(*value, [&](Network term) {
        return sliced(std::move(term), axis, node.attributes.ints("start")[axis], shape[axis]);
      });
    }
    return value;
  }

  Maybe follow_concat(const Node& node) const {
    FactoredValue all = {{}, node.attributes.integer("axis")};
    for (const ValueId operand : node.operands) {
      if (type(operand).num_elements() == 0) continue;
      const FactoredValue& part =
          factored_.contains(operand) ? factored_.at(operand) : whole(operand);
      if (part.axis >= 0 && part.axis != all.axis) return std::nullopt;
      all.pieces.insert(all.pieces.end(), part.pieces.begin(), part.pieces.end());
    }
    return all;
  }

  // Only of gradients. The square of a gradient less its mean, multiplied out, would cancel.
  Maybe follow_add(const Node& node) const {
    FactoredValue total = {{{}}};
    for (const ValueId operand : node.operands) {
      if (!factored_.contains(operand) || type(operand) != type(node.results[0]) ||
          factored_.at(operand).axis >= 0)
        return std::nullopt;
      std::ranges::copy(factored_.at(operand).pieces[0], std::back_inserter(total.pieces[0]));
    }
    return total.pieces[0].size() <= kMaxTerms ? Maybe(total) : std::nullopt;
  }

  // The axis, by its number, along which some operands come in pieces, and the pieces' sizes.
  std::optional<std::pair<int64_t, Ints>> find_pieces(const ValueIds& operands,
                                                      const Einsum& spec) const {
    std::pair<int64_t, Ints> found = {-1, {0}};
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto entry = factored_.find(operands[i]);
      if (entry == factored_.end() || entry->second.axis < 0) continue;
      std::pair<int64_t, Ints> own = {spec.operands[i][entry->second.axis], {}};
      for (const Terms& piece : entry->second.pieces)
        own.second.push_back(piece[0].shape()[entry->second.axis]);
      if (found.first >= 0 && found != own) return std::nullopt;
      found = own;
    }
    return found;
  }

  Maybe follow_product(const ValueIds& operands, const Einsum& spec, bool divides = false) const {
    const auto pieces = find_pieces(operands, spec);
    if (!pieces) return std::nullopt;
    const auto& [number, sizes] = *pieces;
    const int64_t kept = std::ranges::find(spec.result, number) - spec.result.begin();
    FactoredValue result = {{}, kept < std::ssize(spec.result) ? kept : -1};
    int64_t start = 0;
    for (size_t piece = 0; piece < sizes.size(); start += sizes[piece++]) {
      std::vector<Terms> choices = {{}};  // of a term from each operand so far
      for (size_t i = 0; i < operands.size(); ++i) {
        const int64_t axis = std::ranges::find(spec.operands[i], number) - spec.operands[i].begin();
        const Maybe part = piece_of(operands[i], piece, axis, start, sizes[piece]);
        if (!part || choices.size() * part->pieces[0].size() > kMaxTerms) return std::nullopt;
        for (const Terms& so_far : std::exchange(choices, {})) {
          for (Network term : part->pieces[0]) {
            if (divides && i == 1) term.factors[0].is_reciprocal = true;
            choices.emplace_back(so_far).push_back(std::move(term));
          }
        }
      }
      if (result.axis >= 0 || piece == 0) result.pieces.emplace_back();
      for (const Terms& terms : choices) {
        const std::optional<Network> term = product_of(terms, spec.operands, spec.result);
        if (!term || term->factors.size() > kMaxFactorsToFollow) return std::nullopt;
        result.pieces.back().push_back(*term);
      }
    }
    return result;
  }

  // `axis` is the rank if the operand lacks the axis of the pieces.
  Maybe piece_of(ValueId operand, size_t piece, int64_t axis, int64_t start, int64_t size) const {
    const auto entry = factored_.find(operand);
    if (entry != factored_.end() && entry->second.axis >= 0)
      return FactoredValue{{entry->second.pieces[piece]}};
    return with_each_term(
        entry != factored_.end() ? entry->second : whole(operand), [&](Network term) {
          const bool spreads = axis == type(operand).rank() || term.axes[axis].empty();
          return spreads ? term : sliced(std::move(term), axis, start, size);
        });
  }

  std::optional<double> cost_from_factors(const FactoredReader& reader) const {
    std::optional<double> total = 0;
    for_each_term(reader.result, [&](const Network& term) {
      const std::optional<double> cost =
          is_a_norm(term) ? std::nullopt : contraction_cost(graph_, term, target_);
      total = total && cost ? std::optional(*total + *cost) : std::nullopt;
    });
    return total;
  }

  // Given its operands.
  double cost_as_written(const FactoredReader& reader) const {
    const Node& node = graph_.nodes[reader.node];
    double cost = contraction_flops(graph_, node) / 2;
    for (const ValueId operand : node.operands)
      cost += move_of(reader) * static_cast<double>(type(operand).num_elements());
    return cost;
  }

  double move_of(const FactoredReader& reader) const {
    return move_cost(type(reader.sources()[0]->results[0]).dtype, target_);
  }

  // A matmul that alone reads the reader's result may be cheaper from the factors too, as is the
  // second side of a projection.
  std::optional<FactoredReader> next_matmul(const FactoredReader& reader) {
    Maybe value = reader.result;
    for (ValueId at = graph_.nodes[reader.node].results[0]; value;) {
      const Node* next = links_.sole_reader(at);
      const auto is_factored = [&](ValueId operand) { return factored_.contains(operand); };
      if (next == nullptr || type(next->results[0]).num_elements() == 0 ||
          std::ranges::any_of(next->operands, is_factored) ||
          !(only_rearranges(next->op) || next->op == Op::cast || next->op == Op::dot_general))
        break;
      factored_[at] = *value;
      value = follow(*next);
      factored_.erase(at);
      at = next->results[0];
      if (!value || next->op != Op::dot_general) continue;
      const FactoredReader longer = {static_cast<NodeId>(next - graph_.nodes.data()), *value};
      const double in_two = cost_from_factors(reader).value() + cost_as_written(longer);
      return cost_from_factors(longer).value_or(HUGE_VAL) < in_two ? std::optional(longer)
                                                                   : std::nullopt;
    }
    return std::nullopt;
  }

  // The readers of one gradient share the making of it. Each reads it, and does its own arithmetic.
  std::vector<FactoredReader> those_that_pay() {
    std::map<const Node*, double> readers;
    for (const FactoredReader& reader : candidates_) {
      for (const Node* source : reader.sources()) ++readers[source];
    }
    std::erase_if(candidates_, [&](const FactoredReader& reader) {
      double as_written = cost_as_written(reader);
      const double move = move_of(reader);
      for (const Node* source : reader.sources()) {
        auto moved = static_cast<double>(type(source->results[0]).num_elements());
        for (const ValueId factor : source->operands)
          moved += static_cast<double>(type(factor).num_elements());
        as_written += (contraction_flops(graph_, *source) / 2 + move * moved) / readers[source];
      }
      return !(cost_from_factors(reader).value_or(HUGE_VAL) < as_written);
    });
    return std::move(candidates_);
  }

  const GraphData& graph_;
  DefUse links_;
  const Target& target_;
  std::map<ValueId, FactoredValue> factored_;
  std::vector<FactoredReader> candidates_;
};

}  // namespace

std::vector<const Node*> FactoredReader::sources() const {
  std::set<const Node*> all;
  for_each_term(result, [&](const Network& term) {
    for (const GradientUse& use : term.gradients) all.insert(use.source);
  });
  return {all.begin(), all.end()};
}

ValueIds FactoredReader::factors() const {
  ValueIds all;
  for_each_term(result, [&](const Network& term) {
    for (const NetworkFactor& factor : term.factors) all.push_back(factor.value);
  });
  return all;
}

bool FactoredReader::sums_examples() const {
  bool found = false;
  for_each_term(result, [&](const Network& term) {
    const auto is_summed = [&](int64_t label) { return !contains(term.kept_labels(), label); };
    found |=
        term.gradients.size() == 1 && std::ranges::any_of(term.gradients[0].examples, is_summed);
  });
  return found;
}

std::vector<FactoredReader> find_factored_readers(const GraphData& graph, const Target& target) {
  return ReaderFinder(graph, target).find();
}

Tensor record_reader(const GraphData& graph, const FactoredReader& reader, const Replayer& values,
                     const Target& target) {
  Tensors pieces;
  for (const Terms& terms : reader.result.pieces) {
    std::optional<Tensor> total;
    for (const Network& term : terms) {
      const Tensor part = record_network(graph, term, values, target);
      total = total ? *total + part : part;
    }
    pieces.push_back(total.value());
  }
  return pieces.size() == 1 ? pieces[0] : concat(pieces, reader.result.axis);
}

}  // namespace plait::internal
