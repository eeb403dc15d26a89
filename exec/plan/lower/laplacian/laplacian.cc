// A second directional derivative v'Hv sends a tangent forward through the layers, and one back,
// which then meets v. Since <u, cW'> = <uW, c>, v can go forward instead, and each uW on its way is
// a tangent that the graph has already. What is left is a sum over the nonlinearities, and half of
// the matmuls: the forward Laplacian.
#include <algorithm>
#include <functional>
#include <map>

#include "plait/exec/plan/lower/laplacian/fingerprints.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/graph/flops.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// The names of axes. Those that the inner product keeps are 0, 1, ...
constexpr int kMaxKept = 3;
constexpr int kFeatures = kMaxKept;
constexpr int kNextFeatures = kMaxKept + 1;
// The search ends if no matmul is saved within so many nodes.
constexpr int kPatience = 96;

struct Placed {
  ValueId value = 0;
  Arrangement arrangement;
};

// The sum of u * c over the features.
struct InnerProduct {
  Placed u;
  Placed c;
  Arrangement kept;  // in the order of the result, but for `then_summed`
  Ints then_summed = {};
};

// A dot_general of rows [..., features] with a matrix.
struct Layer {
  ValueId rows = 0;
  ValueId matrix = 0;
  bool rows_come_first = false;  // in the result
  int64_t rows_axis = 0;         // contracted
  bool matrix_contracts_first = false;
};

class Analysis {
 public:
  explicit Analysis(const GraphData& graph)
      : links(graph), prints(links), ranks_(graph.types.size()) {
    for (const Node& node : graph.nodes) {
      Rank& rank = ranks_[node.results[0]];
      if (const std::optional<Layer> layer = as_layer(node)) {
        rank = {links.type(node.results[0]).num_elements() /
                    links.type(layer->matrix).shape[layer->matrix_contracts_first ? 1 : 0],
                node.results[0] + 1};
        layers_[root_of(layer->matrix)].push_back(&node);
      } else if (keeps_values(graph, node) || info(node.op).family == Family::elementwise) {
        for (const ValueId operand : node.operands) rank = std::max(rank, ranks_[operand]);
      }
    }
  }

  std::optional<Layer> as_layer(const Node& node) const {
    if (node.op != Op::dot_general || !node.attributes.ints("lhs_batch").empty() ||
        node.attributes.ints("lhs_contract").size() != 1) {
      return std::nullopt;
    }
    // Of two matrices, the one that is less computed.
    const auto is_matrix = [&](size_t i) {
      const Shape& shape = links.type(node.operands[i]).shape;
      return shape.size() == 2 && std::ranges::min(shape) > 1;
    };
    const bool is_second =
        is_matrix(1) && !(is_matrix(0) && ranks_[node.operands[0]] < ranks_[node.operands[1]]);
    if (!is_second && !is_matrix(0)) return std::nullopt;
    const auto contracted = [&](bool second) {
      return node.attributes.ints(second ? "rhs_contract" : "lhs_contract")[0];
    };
    return Layer{node.operands[is_second ? 0 : 1], node.operands[is_second ? 1 : 0], is_second,
                 contracted(!is_second), contracted(is_second) == 0};
  }

  // Whether `a` comes from a layer with more rows than `b` does, or from a later one.
  bool is_further(ValueId a, ValueId b) const { return ranks_[a] > ranks_[b]; }
  bool follows_a_layer(ValueId value) const { return ranks_[value] != Rank(); }
  const std::vector<const Node*>& layers_with(ValueId matrix) { return layers_[root_of(matrix)]; }

  DefUse links;
  Fingerprints prints;

 private:
  using Rank = std::pair<int64_t, ValueId>;

  ValueId root_of(ValueId value) const {
    while (links.producer(value) != nullptr && keeps_values(links.graph(), *links.producer(value)))
      value = links.producer(value)->operands[0];
    return value;
  }

  std::vector<Rank> ranks_;  // by value
  std::map<ValueId, std::vector<const Node*>> layers_;
};

Arrangement named_axes(const Shape& shape, const Ints& names) {
  Arrangement axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1) axes.push_back({static_cast<int>(names[i]), shape[i]});
  }
  return axes;
}

std::optional<InnerProduct> inner_product_at(const Node& node, const Analysis& all) {
  const GraphData& graph = all.links.graph();
  const Node* pair =
      node.op == Op::sum ? all.links.producer(node.operands[0], Op::multiply) : &node;
  if (pair == nullptr || (node.op != Op::sum && node.op != Op::dot_general)) return std::nullopt;
  const size_t side = all.is_further(pair->operands[0], pair->operands[1]) ? 0 : 1;
  const ValueId c = pair->operands[side];
  const ValueId u = pair->operands[1 - side];
  const Shape& shape = graph.types[c].shape;
  if (!all.follows_a_layer(c) || !is_float(graph.types[c].dtype) || product(shape) == 0 ||
      shape.empty() || std::ssize(shape) - std::ranges::count(shape, 1) > kMaxKept + 1) {
    return std::nullopt;
  }
  std::optional<MatmulAxes::Side> own;
  std::optional<MatmulAxes::Side> other;
  if (node.op == Op::dot_general) {
    const MatmulAxes axes(node.attributes, graph.types_of(node.operands));
    own = side == 0 ? axes.lhs : axes.rhs;
    other = side == 0 ? axes.rhs : axes.lhs;
    if (own->contracted.size() != 1 || product(picked(graph.types[u].shape, other->free)) != 1)
      return std::nullopt;
  } else if (shape != graph.types[pair->results[0]].shape ||
             std::ranges::count(node.attributes.ints("axes"), std::ssize(shape) - 1) == 0) {
    return std::nullopt;
  }
  const int64_t features = own ? own->contracted[0] : std::ssize(shape) - 1;
  if (shape[features] == 1) return std::nullopt;
  Ints names(shape.size(), kFeatures);
  InnerProduct found;
  for (const int64_t axis : own ? joined(own->batch, own->free) : range(features)) {
    if (shape[axis] == 1) continue;
    names[axis] = std::ssize(found.kept);
    found.kept.push_back({static_cast<int>(names[axis]), shape[axis]});
    if (!own && std::ranges::count(node.attributes.ints("axes"), axis) > 0)
      found.then_summed.push_back(names[axis]);
  }
  Ints names_in_u = tail(names, std::min<int64_t>(graph.types[u].rank(), std::ssize(names)));
  if (own) {
    names_in_u.assign(graph.types[u].rank(), kFeatures);
    for (size_t i = 0; i < own->batch.size(); ++i)
      names_in_u[other->batch[i]] = names[own->batch[i]];
  }
  found.c = {c, named_axes(shape, names)};
  found.u = {u, named_axes(graph.types[u].shape, names_in_u)};
  return found;
}

// Moves `u` back through what computes `c`. Any place to stop gives the same sum.
class Transposer {
 public:
  // Without `values` it records nothing, and only counts.
  Transposer(Analysis& all, const Node& head, const InnerProduct& product, const Replayer* values)
      : all_(all), graph_(all.links.graph()), head_(head), product_(product), values_(values) {
    send(product.c, factor(product.u));
    for (int idle = 0; !pending_.empty(); ++idle) {
      const auto entry = pending_.extract(pending_.begin());
      const Placed c = {entry.key().first, entry.key().second};
      const int before = saved_;
      if (idle > kPatience || !pass_through(c, entry.mapped())) stop_at(c, entry.mapped());
      if (saved_ > before) idle = 0;
    }
  }

  int saved_matmuls() const { return saved_; }
  Tensor result() const {
    const TensorType& type = graph_.types[head_.results[0]];
    const Tensor total =
        record(Op::sum, {total_.value()}, {{"axes", joined(product_.then_summed, {kFeatures})}});
    return converted(reshape(total, type.shape), type.dtype);
  }

 private:
  // The tensor has an axis for each name up to kFeatures, of size 1 where it lacks that.
  struct Factor {
    Fingerprint print;
    Tensor tensor = {};
  };

  Factor factor(const Placed& placed) {
    Factor result = {all_.prints.of(placed.value, placed.arrangement)};
    if (values_ == nullptr) return result;
    Shape sizes;
    Shape shape(kFeatures + 1, 1);
    for (const auto& [name, size] : placed.arrangement) sizes.push_back(shape[name] = size);
    Ints order = range(std::ssize(sizes));
    std::ranges::sort(order, {}, [&](int64_t i) { return placed.arrangement[i].name; });
    const Tensor x = values_->tensors_of({placed.value})[0];
    result.tensor = reshape(transpose(reshape(x, sizes), order), shape);
    if (is_float(x.dtype()))
      result.tensor =
          converted(result.tensor, accumulator_type(graph_.types[product_.c.value].dtype));
    return result;
  }

  template <class Record>
  Factor made(Fingerprint print, const Record& record) const {
    return {print, values_ == nullptr ? Tensor() : record()};
  }

  void send(const Placed& c, const Factor& u) {
    const auto [entry, is_new] = pending_.try_emplace({c.value, c.arrangement}, u);
    Factor& sum = entry->second;
    if (!is_new) sum = made(sum.print + u.print, [&] { return sum.tensor + u.tensor; });
  }

  // Each layer's terms are summed by themselves, since its width is its own.
  void stop_at(const Placed& c, const Factor& u) {
    if (values_ == nullptr) return;
    Tensor term = u.tensor * factor(c).tensor;
    Shape shape(kFeatures + 1, 1);
    for (const auto& [name, size] : product_.kept) shape[name] = size;
    term = broadcast_to(unsqueeze(sum(term, kFeatures), kFeatures), shape);
    total_ = total_ ? *total_ + term : term;
  }

  bool pass_through(const Placed& c, const Factor& u) {
    if (!all_.follows_a_layer(c.value)) return false;
    const Node& node = *all_.links.producer(c.value);
    if (const std::optional<Layer> layer = all_.as_layer(node))
      return pass_layer(node, *layer, c, u);
    std::vector<Placed> x;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const auto arrangement = operand_arrangement(graph_, node, i, c.arrangement);
      if (!arrangement) return false;
      x.push_back({node.operands[i], *arrangement});
    }
    const auto is_whole = [&](const Placed& one) {
      return one.arrangement.size() == c.arrangement.size();
    };
    const auto is_zero = [&](const Placed& one) {
      return all_.prints.of(one.value, one.arrangement) == Fingerprint(0);
    };
    const auto negated = [&] { return made(-u.print, [&] { return -u.tensor; }); };
    if (keeps_values(graph_, node) && is_whole(x[0])) {
      send(x[0], u);
    } else if (node.op == Op::negate) {
      send(x[0], negated());
    } else if ((node.op == Op::add || node.op == Op::subtract) && is_whole(x[0]) &&
               is_whole(x[1])) {
      send(x[0], u);
      send(x[1], node.op == Op::add ? u : negated());
    } else if (node.op == Op::multiply) {
      if (all_.is_further(x[1].value, x[0].value)) std::swap(x[0], x[1]);
      if (!is_whole(x[0])) return false;
      const Factor other = factor(x[1]);
      send(x[0], made(u.print * other.print, [&] { return u.tensor * other.tensor; }));
    } else if (node.op == Op::divide && is_whole(x[0])) {
      const Factor other = factor(x[1]);
      send(x[0], made(u.print * other.print.reciprocal(), [&] { return u.tensor / other.tensor; }));
    } else if (node.op == Op::where && is_whole(x[1]) && (is_whole(x[2]) || is_zero(x[2]))) {
      const Factor mask = factor(x[0]);
      send(x[1], made(u.print * mask.print, [&] { return where(mask.tensor, u.tensor, 0); }));
      if (!is_zero(x[2]))
        send(x[2], made(u.print + -(u.print * mask.print),
                        [&] { return where(mask.tensor, 0, u.tensor); }));
    } else if (node.op == Op::where && is_zero(x[1]) && is_whole(x[2])) {
      const Factor mask = factor(x[0]);
      send(x[2], made(u.print + -(u.print * mask.print),
                      [&] { return where(mask.tensor, 0, u.tensor); }));
    } else {
      return false;
    }
    return true;
  }

  // That of a layer's rows, if those of its result are `rows`.
  std::optional<Arrangement> of_rows(const Layer& layer, const Arrangement& rows) const {
    const Shape& shape = graph_.types[layer.rows].shape;
    const auto groups = by_axis(rows, with_ones_at(shape, {layer.rows_axis}));
    if (!groups) return std::nullopt;
    Arrangement result;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (axis == layer.rows_axis) result.push_back({kFeatures, shape[axis]});
      std::ranges::copy((*groups)[axis], std::back_inserter(result));
    }
    return result.size() == rows.size() + 1 ? std::optional(result) : std::nullopt;
  }

  // With this name for the axis that it contracts.
  Fingerprint of_matrix(const Layer& layer, int contracted) {
    const int free = kFeatures + kNextFeatures - contracted;
    return all_.prints.of(
        layer.matrix,
        named_axes(graph_.types[layer.matrix].shape,
                   layer.matrix_contracts_first ? Ints{contracted, free} : Ints{free, contracted}));
  }

  bool pass_layer(const Node& node, const Layer& layer, const Placed& c, const Factor& u) {
    Arrangement rows = c.arrangement;
    const auto features = layer.rows_come_first ? rows.end() - 1 : rows.begin();
    const int64_t width = graph_.types[layer.matrix].shape[layer.matrix_contracts_first ? 1 : 0];
    if (*features != NamedAxis{kFeatures, width}) return false;
    rows.erase(features);
    const std::optional<Arrangement> below = of_rows(layer, rows);
    const std::optional<Placed> tangent = below ? find_tangent(node, layer, u.print) : std::nullopt;
    if (!tangent) return false;
    ++saved_;
    send({layer.rows, *below}, factor(*tangent));
    return true;
  }

  // The result of an earlier layer that takes `u` through the same matrix the other way. Its rows
  // may be any of the kept axes, in any order.
  std::optional<Placed> find_tangent(const Node& node, const Layer& backward, Fingerprint u) {
    constexpr size_t kMaxCandidates = 64;
    const std::vector<const Node*>& nodes = all_.layers_with(backward.matrix);
    const Fingerprint matrix = of_matrix(backward, kNextFeatures);
    for (size_t i = 0; i < std::min(nodes.size(), kMaxCandidates) && nodes[i] < &node; ++i) {
      const Layer forward = all_.as_layer(*nodes[i]).value();
      if (of_matrix(forward, kFeatures) != matrix) continue;
      Arrangement order = product_.kept;
      do {
        for (auto end = order.begin();; ++end) {
          Arrangement rows(order.begin(), end);
          const std::optional<Arrangement> own = of_rows(forward, rows);
          if (own && all_.prints.of(forward.rows, *own) == u) {
            const int64_t width = graph_.types[backward.rows].shape[backward.rows_axis];
            rows.insert(forward.rows_come_first ? rows.end() : rows.begin(), {kFeatures, width});
            return Placed{nodes[i]->results[0], rows};
          }
          if (end == order.end()) break;
        }
      } while (std::ranges::next_permutation(order).found);
    }
    return std::nullopt;
  }

  Analysis& all_;
  const GraphData& graph_;
  const Node& head_;
  const InnerProduct& product_;
  const Replayer* values_;
  // Latest first, so that each has all its terms when it is taken.
  std::map<std::pair<ValueId, Arrangement>, Factor, std::greater<>> pending_;
  std::optional<Tensor> total_;
  int saved_ = 0;
};

double flops_of(const GraphData& graph) {
  double flops = 0;
  for (const Node& node : graph.nodes) flops += contraction_flops(graph, node);
  return flops;
}

}  // namespace

GraphData use_forward_laplacians(GraphData graph, const PlanOptions& /*options*/) {
  Analysis all(graph);
  std::map<const Node*, InnerProduct> found;
  for (const Node& node : graph.nodes) {
    const std::optional<InnerProduct> product = inner_product_at(node, all);
    if (product && Transposer(all, node, *product, nullptr).saved_matmuls() > 0)
      found.emplace(&node, *product);
  }
  if (found.empty()) return graph;
  GraphData forward =
      without_dead_nodes(replace_nodes(graph, [&](const Node& node, const Replayer& values) {
        if (!found.contains(&node)) return Tensors{};
        const Rewriting in_place_of(node, "forward Laplacian");
        return Tensors{Transposer(all, node, found.at(&node), &values).result()};
      }));
  // The backward tangents may have other readers, such as a gradient of the Laplacian.
  return flops_of(forward) < 0.9 * flops_of(graph) ? forward : graph;
}

}  // namespace plait::internal
