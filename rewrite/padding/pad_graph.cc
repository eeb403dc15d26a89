// Most ops leave padding to itself. Before one that mixes along a padded axis, it is set to the
// op's neutral element, by a select, since it may hold NaNs.
#include "plait/rewrite/padding/pad_graph.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/named_sizes.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/rewrite/padding/padded_tensor.h"
#include "plait/rewrite/passes/node_replacement.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/linalg_parts.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

using Padded = std::vector<PaddedTensor>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

[[noreturn]] void refuse(const Node& node) {
  fail_with(absl::StatusCode::kUnimplemented, location_prefix(node.provenance), info(node.op).name,
            " cannot be padded here.");
}

Scalar extreme_of(DType dtype, bool largest) {
  return dtype == boolean ? Scalar(largest) : convert(largest ? kInfinity : -kInfinity, dtype);
}

bool is_attention(Op op) { return op == Op::attention || op == Op::attention_backward; }
bool is_matmul(Op op) { return op == Op::dot_general || op == Op::linear; }

// The composites that would be slower in parts.
bool stays_whole(Op op) {
  constexpr std::array kWhole = {
      Op::linear,  Op::attention, Op::attention_backward, Op::cumsum,
      Op::argsort, Op::fold,      Op::random_bits,        Op::per_sample_gradient};
  return std::ranges::count(kWhole, op) > 0;
}

GraphData in_primitives(GraphData graph) {
  const auto splits = [&](const Node& node) {
    const Family family = info(node.op).family;
    return (family == Family::call || (family == Family::composite && !stays_whole(node.op))) &&
           touches_a_name(graph, node);
  };
  while (std::ranges::any_of(graph.nodes, splits)) {
    graph = replace_nodes(graph, [&](const Node& node, const Replayer& values) {
      if (!splits(node)) return Tensors{};
      // The planner knows a composite's parts by this.
      const Rewriting in_place_of(node, info(node.op).name);
      const Tensors operands = values.tensors_of(node.operands);
      return info(node.op).family == Family::call
                 ? inlined(node.attributes.graph("body").data(), operands)
                 : decompose(node.op, operands, node.attributes);
    });
  }
  return without_dead_nodes(std::move(graph));
}

// The values whose padding is best set to zero where they are made: then one copy serves all their
// readers, and the kernel that makes it does the select. No product passes zeros on: 0 x inf is
// NaN.
std::vector<bool> find_values_to_zero(const GraphData& graph) {
  std::vector<bool> wanted(graph.types.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const bool passes_on =
        node.op == Op::reshape || node.op == Op::transpose || node.op == Op::cast;
    size_t count = 0;
    if (passes_on && wanted[node.results[0]]) {
      wanted[node.results[0]] = false;
      count = 1;
    } else if (is_attention(node.op)) {
      count = node.op == Op::attention ? 3 : 1;
    } else if (is_matmul(node.op) && any_named(picked(graph.types[node.operands[0]].shape,
                                                      node.attributes.ints("lhs_contract")))) {
      count = 2;
    }
    for (size_t i = 0; i < count; ++i)
      wanted[node.operands[i]] = any_named(graph.types[node.operands[i]].shape);
  }
  return wanted;
}

// Each axis must have room at the largest sizes for what it holds at any smaller ones.
void check_room(const GraphData& graph, const DimValues& largest) {
  for (const TensorType& type : graph.types) {
    for (const Dim size : type.shape) {
      if (!size.is_named() || (is_increasing(size) && size.with(largest).code() > 0)) continue;
      fail_with(absl::StatusCode::kUnimplemented, "the size ", to_string(size),
                " cannot be padded.");
    }
  }
}

// Whether it ends without an error of the run, whatever its inputs hold.
bool takes_any_values(const GraphData& graph) {
  return std::ranges::all_of(graph.nodes, [&](const Node& node) {
    const auto holds_floats = [&](ValueId value) { return is_float(graph.types[value].dtype); };
    switch (info(node.op).family) {
      case Family::elementwise:
      case Family::view:
      case Family::reduction:
      case Family::contraction:
        return node.op != Op::check_index;
      case Family::composite:
        return node.op == Op::random_bits || std::ranges::all_of(node.operands, holds_floats);
      default:
        return node.operands.empty() || node.op == Op::barrier;
    }
  });
}

class Padder {
 public:
  Padder(const GraphData& graph, Padding& padding)
      : graph_(graph),
        padding_(padding),
        values_(graph.types.size()),
        to_zero_(find_values_to_zero(graph)) {}

  Padded run(const Padded& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) bind(graph_.inputs[i].value, inputs[i]);
    for (const Node& node : graph_.nodes) visit(node);
    Padded outputs;
    for (const NamedValue& output : graph_.outputs) outputs.push_back(values_[output.value]);
    return outputs;
  }

 private:
  void bind(ValueId value, PaddedTensor x) {
    values_[value] = to_zero_[value] ? zeroed(x) : std::move(x);
  }

  void visit(const Node& node) {
    const Rewriting in_place_of(node);
    node_ = &node;
    Padded x;
    for (const ValueId operand : node.operands) x.push_back(values_[operand]);
    const Padded results = touches_a_name(graph_, node) ? padded(node, std::move(x)) : apply(x);
    for (size_t i = 0; i < results.size(); ++i) bind(node.results[i], results[i]);
  }

  const Shape& shape_of(ValueId value) const { return graph_.types[value].shape; }
  const Shape& operand_shape(size_t i) const { return shape_of(node_->operands[i]); }
  const Shape& result_shape() const { return shape_of(node_->results[0]); }

  PaddedTensor zeroed(const PaddedTensor& x) {
    return padding_.filled(x, range(x.tensor.rank()), false);
  }

  // With each of these axes a single factor.
  PaddedTensor plain(PaddedTensor x, const Ints& axes) {
    for (const int64_t axis : axes) x = padding_.with_factors(x, axis, {product(x.factors[axis])});
    return x;
  }
  PaddedTensor plain(const PaddedTensor& x) { return plain(x, range(x.tensor.rank())); }

  // The op itself, at the largest sizes. Each axis of its results is taken to be a single factor.
  Padded apply(const Padded& x) {
    Attributes attributes = node_->attributes;
    for (const auto& [name, value] : node_->attributes) {
      if (!holds_a_name(value)) continue;
      const auto* sizes = std::get_if<Ints>(&value);
      attributes.set(name, sizes != nullptr
                               ? Attribute(padding_.room_for(*sizes))
                               : Attribute(padding_.room_for(std::get<int64_t>(value))));
    }
    Tensors operands;
    for (const PaddedTensor& one : x) operands.push_back(one.tensor);
    return as_results(Trace::current().append(node_->op, operands, attributes));
  }
  Padded as_results(const Tensors& tensors) const {
    Padded results;
    for (const Tensor& y : tensors)
      results.push_back({y, plain_factors(shape_of(node_->results[results.size()]))});
    return results;
  }
  Padded apply(const Padded& x, AxisFactors factors, bool has_zeros = false) {
    return {{apply(x)[0].tensor, std::move(factors), has_zeros}};
  }
  Padded apply_to_plain(Padded x) {
    for (PaddedTensor& one : x) one = plain(one);
    return apply(x);
  }

  // Gives operands that broadcast the same factors, and returns those.
  AxisFactors align(Padded& x, const Shape& shape, const Ints& but_for = {}) {
    AxisFactors common = plain_factors(shape);
    for (const int64_t axis : without(range(std::ssize(shape)), but_for)) {
      const auto own = [&](const PaddedTensor& one) {
        return axis - std::ssize(shape) + one.tensor.rank();
      };
      for (const PaddedTensor& one : x) {
        if (own(one) >= 0 && one.factors[own(one)].size() > common[axis].size())
          common[axis] = one.factors[own(one)];
      }
      for (PaddedTensor& one : x) {
        if (own(one) >= 0) one = padding_.with_factors(one, own(one), common[axis]);
      }
    }
    return common;
  }

  Padded padded(const Node& node, Padded x) {
    switch (node.op) {
      case Op::full:
      case Op::iota:
      case Op::random_bits:
      case Op::barrier:
      case Op::cumsum:  // No element depends on later ones.
        return apply_to_plain(x);
      case Op::size:
        return {{Trace::current().cast_if_needed(padding_.real(node.attributes.integer("size")),
                                                 node.attributes.dtype("dtype"), kRuleCast)}};
      case Op::reshape:
        return {padding_.reshaped(x[0], result_shape())};
      case Op::transpose: {
        AxisFactors factors;
        for (const int64_t axis : node.attributes.ints("permutation"))
          factors.push_back(x[0].factors[axis]);
        return apply(x, factors, x[0].has_zeros);
      }
      case Op::cast:
      case Op::per_sample_gradient:
        return apply(x, x[0].factors, x[0].has_zeros);
      case Op::check_index:
        return {checked(x[0], node.attributes.integer("size"))};
      case Op::slice:
        return sliced(x[0]);
      case Op::pad:
        return with_margins(x[0]);
      case Op::flip:
        return flipped(x[0]);
      case Op::concat:
        return concatenated(x);
      case Op::gather:
      case Op::scatter_add:
        return indexed(x);
      case Op::argsort:
        return sorted(x[0]);
      case Op::fft:
        return transformed(x[0]);
      case Op::attention:
      case Op::attention_backward:
        return attention(x);
      case Op::cond:
        return branched(x);
      case Op::scan:
        return scanned(x);
      case Op::while_loop:
        return repeated(x);
      default:
        break;
    }
    if (info(node.op).family == Family::linalg) return factorized(x);
    if (is_matmul(node.op)) return matmul(x);
    if (info(node.op).family == Family::reduction) return reduced(x[0]);
    if (info(node.op).family == Family::elementwise || node.op == Op::broadcast) {
      const AxisFactors factors = align(x, result_shape());
      return apply(x, factors);
    }
    if (node.attributes.find("stride") != nullptr) return windows(x);
    refuse(node);
  }

  Tensors plain_tensors(const Padded& x) {
    Tensors tensors;
    for (const PaddedTensor& one : x) tensors.push_back(plain(one).tensor);
    return tensors;
  }

  // One of the node's graphs, in the trace that records it anew. Each axis is a single factor.
  Tensors inside(const char* name, const Tensors& inputs) const {
    const GraphData body = in_primitives(subgraph_of(node_->attributes, name));
    check_room(body, padding_.largest());
    Padding own = padding_;  // What it computes here must stay here.
    Padded x;
    for (const NamedValue& input : body.inputs)
      x.push_back({inputs[x.size()], plain_factors(body.types[input.value].shape)});
    Padder padder(body, own);
    return padder.plain_tensors(padder.run(x));
  }

  Padded branched(const Padded& x) {
    const Tensors inputs = plain_tensors({x.begin() + 1, x.end()});
    return as_results(record_cond(
        x[0].tensor, [&] { return inside("if_true", inputs); },
        [&] { return inside("if_false", inputs); }));
  }

  Padded repeated(const Padded& x) {
    const LoopOperands<Tensor> given = loop_operands(node_->attributes, plain_tensors(x));
    const auto graph = [&](const char* name) {
      return [&, name](const Tensors& now) { return inside(name, chained(now, given.shared)); };
    };
    return as_results(record_while_loop(graph("condition"), graph("body"), given.carries));
  }

  // A step in the padding runs, but leaves the carries as they are.
  Padded scanned(const Padded& x) {
    LoopOperands<Tensor> given = loop_operands(node_->attributes, plain_tensors(x));
    const int64_t length = node_->attributes.integer("length");
    const size_t sequences = given.sequences.size();
    if (is_named(length)) {
      if (!is_increasing(length) || !takes_any_values(subgraph_of(node_->attributes)))
        refuse(*node_);
      given.sequences.push_back(iota(padding_.room_for(length)) < padding_.real(length));
    }
    const auto step = [&](const Tensors& inputs) {
      Cursor<Tensor> list(inputs);
      const Tensors carries = list.next(given.carries.size());
      Tensors outputs = inside("body", chained(carries, given.shared, list.next(sequences)));
      for (size_t i = 0; is_named(length) && i < carries.size(); ++i)
        outputs[i] = where(inputs.back(), outputs[i], carries[i]);
      return outputs;
    };
    return as_results(record_scan(step, given.carries, given.sequences, padding_.room_for(length),
                                  node_->attributes.flag("reverse")));
  }

  // Padding must not fail a check. An index that is real but too large for the real size must.
  PaddedTensor checked(const PaddedTensor& given, int64_t size) {
    Tensor x = Trace::current().cast_if_needed(given.tensor, i64, kRuleCast);
    Attributes attributes = node_->op == Op::check_index ? node_->attributes : Attributes();
    if (is_named(size)) {
      x = where(x < padding_.real(size), x, -1);
      if (attributes.find("message") == nullptr)
        attributes.set("message",
                       absl::StrCat("an index must be in [0, ", to_string(Dim(size)), ")"));
    }
    PaddedTensor indices = zeroed({x, given.factors});
    indices.tensor =
        record(Op::check_index, {indices.tensor}, attributes.with("size", padding_.room_for(size)));
    return indices;
  }

  // Padding is the identity, and zeros on a right-hand side. Beside a square matrix that is a block
  // of its own, which leaves the real block's Cholesky and LU factors as they are.
  Padded factorized(Padded x) {
    const Op op = node_->op;
    for (PaddedTensor& one : x) one = zeroed(plain(one));
    if (op == Op::pivot_order) return apply(x);  // It passes over a pivot of 0.
    const Shape sides = tail(operand_shape(0), 2);
    if (any_named(sides) &&
        (sides[0] != sides[1] || op == Op::qr || op == Op::eigh || op == Op::svd))
      refuse(*node_);
    Tensor& a = x[0].tensor;
    if (const std::optional<Tensor> is_real = padding_.is_real(x[0].factors, range(a.rank())))
      a = where(*is_real, a, identity_like(a));
    return apply(x);
  }

  // The sort is stable, so padding that ties with the last value stays behind it.
  Padded sorted(const PaddedTensor& x) {
    const bool descends = node_->attributes.flag("descending");
    const DType dtype = x.tensor.dtype();
    const Scalar last = is_float(dtype) && !descends
                            ? Scalar(std::numeric_limits<double>::quiet_NaN())
                            : extreme_of(dtype, !descends);
    return apply({padding_.filled(plain(x), {node_->attributes.integer("axis")}, last)});
  }

  Padded reduced(const PaddedTensor& x) {
    const Ints& axes = node_->attributes.ints("axes");
    const Scalar neutral =
        node_->op == Op::sum ? Scalar(false) : extreme_of(x.tensor.dtype(), node_->op != Op::amax);
    AxisFactors factors;
    for (const int64_t axis : without(range(x.tensor.rank()), axes))
      factors.push_back(x.factors[axis]);
    return apply({padding_.filled(x, axes, neutral)}, factors);
  }

  // The elements at `start` + `step` * i, which may lie in the padding, or be clamped into it.
  PaddedTensor picked_along(PaddedTensor x, int64_t axis, Dim start, int64_t step, Dim count) {
    x = plain(x, {axis});
    const Tensor places = iota(padding_.room_for(count)) * step + padding_.real(start);
    x.tensor = take(x.tensor, axis, clamp(places, 0, x.tensor.size(axis) - 1));
    x.factors[axis] = plain_factors({count})[0];
    x.has_zeros = false;
    return x;
  }

  Padded sliced(PaddedTensor x) {
    for (int64_t axis = 0; axis < x.tensor.rank(); ++axis) {
      const auto at = [&](const char* name) { return node_->attributes.ints(name)[axis]; };
      const int64_t count = result_shape()[axis];
      if (at("start") == 0 && count == operand_shape(0)[axis]) continue;
      if (is_named(at("start"))) {
        x = picked_along(x, axis, at("start"), at("step"), count);
        continue;
      }
      x = plain(x, {axis});
      x.tensor = slice(x.tensor, axis, at("start"), padding_.room_for(at("stop")), at("step"));
      x.factors[axis] = plain_factors({count})[0];
      if (is_named(operand_shape(0)[axis]) || is_named(count)) x.has_zeros = false;
    }
    return {x};
  }

  Padded with_margins(PaddedTensor x) {
    const Scalar value = node_->attributes.scalar("value");
    for (int64_t axis = 0; axis < x.tensor.rank(); ++axis) {
      const auto at = [&](const char* name) { return node_->attributes.ints(name)[axis]; };
      if (at("low") == 0 && at("high") == 0 && at("interior") == 0) continue;
      const int64_t size = result_shape()[axis];
      const bool moves = is_named(at("low"));
      x = padding_.filled(plain(x, {axis}), {axis}, value);
      const auto only_here = [&](int64_t width) {
        return inserted(Ints(x.tensor.rank() - 1), axis, width);
      };
      // Where it moves, it has a margin of one at both ends, which clamping repeats.
      x.tensor = record(Op::pad, {x.tensor},
                        {{"high", only_here(moves ? 1 : padding_.room_for(at("high")))},
                         {"interior", only_here(at("interior"))},
                         {"low", only_here(moves ? 1 : at("low"))},
                         {"value", to_attribute(value)}});
      x.factors[axis] = plain_factors({size})[0];
      x.has_zeros = false;
      if (moves) x = picked_along(x, axis, 1 - Dim(at("low")), 1, size);
    }
    return {x};
  }

  Padded flipped(PaddedTensor x) {
    for (const int64_t axis : node_->attributes.ints("axes")) {
      const Dim size = operand_shape(0)[axis];
      if (size.is_named()) {
        x = picked_along(x, axis, size - 1, -1, size);
      } else {
        x.tensor = flip(x.tensor, axis);
      }
    }
    return {x};
  }

  Padded concatenated(Padded x) {
    const int64_t axis = node_->attributes.integer("axis");
    for (PaddedTensor& one : x) one = plain(one, {axis});
    const AxisFactors factors = align(x, result_shape(), {axis});
    PaddedTensor all = apply(x, factors)[0];
    // Each part but the last leaves a gap, over which the later elements step.
    const Tensor numbers = iota(all.tensor.size(axis));
    std::optional<Tensor> places;
    Dim end = 0;
    for (size_t i = 0; i + 1 < x.size(); ++i) {
      const Dim size = operand_shape(i)[axis];
      end = end + size;
      if (!size.is_named()) continue;
      const Tensor gap = padding_.room_for(size) - padding_.real(size);
      places = places.value_or(numbers) + where(numbers >= padding_.real(end), gap, 0);
    }
    if (places) all.tensor = take(all.tensor, axis, minimum(*places, all.tensor.size(axis) - 1));
    return {all};
  }

  Padded indexed(Padded x) {
    const int64_t axis = node_->attributes.integer("axis");
    const bool adds = node_->op == Op::scatter_add;
    const Shape& shape = adds ? operand_shape(2) : result_shape();
    AxisFactors factors = align(x, shape, {axis});
    x[0] = plain(x[0], {axis});
    factors[axis] = x[1].factors[axis];
    const int64_t size = operand_shape(0)[axis];
    x[1] = is_named(size) ? checked(x[1], size) : zeroed(x[1]);
    if (!adds) return apply(x, factors);
    // An axis along which the table broadcasts is summed over too.
    Ints summed = {axis};
    for (const int64_t other : without(range(std::ssize(shape)), {axis})) {
      if (operand_shape(0)[other] != shape[other]) summed.push_back(other);
    }
    x[2] = padding_.filled(padding_.with_factors(x[2], axis, factors[axis]), summed, false);
    return apply(x, x[0].factors);
  }

  Padded matmul(Padded x) {
    const Attributes& attributes = node_->attributes;
    const Ints left = joined(attributes.ints("lhs_batch"), attributes.ints("lhs_contract"));
    const Ints right = joined(attributes.ints("rhs_batch"), attributes.ints("rhs_contract"));
    for (size_t i = 0; i < left.size(); ++i)
      x[1] = padding_.with_factors(x[1], right[i], x[0].factors[left[i]]);
    if (any_named(picked(operand_shape(0), attributes.ints("lhs_contract")))) {
      x[0] = zeroed(x[0]);
      x[1] = zeroed(x[1]);
    }
    AxisFactors factors;
    for (const int64_t axis :
         joined(attributes.ints("lhs_batch"), without(range(x[0].tensor.rank()), left)))
      factors.push_back(x[0].factors[axis]);
    for (const int64_t axis : without(range(x[1].tensor.rank()), right))
      factors.push_back(x[1].factors[axis]);
    if (node_->op == Op::dot_general) return apply(x, factors);
    if (any_named(operand_shape(2))) {
      if (factors != plain_factors(result_shape())) refuse(*node_);
      x[2] = plain(x[2]);
      return apply(x, factors);
    }
    if (std::ssize(factors) != std::ssize(result_shape())) refuse(*node_);
    return apply(x, factors);
  }

  // Real queries must not see padded keys, and nothing may be NaN beside a weight of 0.
  Padded attention(Padded x) {
    const bool is_backward = node_->op == Op::attention_backward;
    const size_t query = is_backward ? 1 : 0;
    const size_t bias = is_backward ? 6 : 3;
    const Shape& keys = operand_shape(query + 1);
    const int64_t rank = std::ssize(keys);
    if (any_named({{keys[rank - 3], operand_shape(query)[rank - 3], keys[rank - 1],
                    operand_shape(query + 2)[rank - 1]}}))
      refuse(*node_);
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = plain(x[i]);
      if (i <= bias) x[i] = zeroed(x[i]);
    }
    const bool hides_them =
        node_->attributes.flag("causal") && operand_shape(query)[rank - 2] == keys[rank - 2];
    if (is_named(keys[rank - 2]) && !hides_them) {
      // With no keys, a zeroed one gives the zeros that are due.
      const Tensor count = maximum(padding_.real(keys[rank - 2]), 1);
      const Tensor is_key = along(iota(x[query + 1].tensor.size(-2)) < count, rank - 1, rank);
      if (x.size() == bias)
        x.push_back({zeros(Shape(rank, 1), accumulator_type(x[query].tensor.dtype()))});
      x[bias].tensor = where(is_key, x[bias].tensor, -kInfinity);
    }
    return apply(x);
  }

  // Only the batch can be padded. A library may transform two real signals as one complex signal.
  Padded transformed(const PaddedTensor& x) {
    const int64_t core = std::ssize(node_->attributes.ints("size"));
    if (any_named(joined(tail(operand_shape(0), core), tail(result_shape(), core)))) refuse(*node_);
    AxisFactors factors = plain_factors(result_shape());
    std::copy(x.factors.begin(), x.factors.end() - core, factors.begin());
    return apply({zeroed(plain(x, range(x.tensor.rank() - core, x.tensor.rank())))}, factors);
  }

  // Convolutions, unfold and fold. Padding acts as the zeros that would lie there.
  Padded windows(Padded x) {
    const bool is_convolution = info(node_->op).family == Family::contraction;
    const int64_t spatial = std::ssize(node_->attributes.ints("stride"));
    // A batch that vmap has merged into N may stay as it lies.
    const int64_t images = x[0].tensor.rank() - spatial - 2;
    const bool gives_weight = node_->op == Op::convolution_backward_weight;
    for (size_t i = 0; i < x.size(); ++i) {
      const Shape& shape = operand_shape(i);
      const bool has_images = is_convolution && (i == 0 || gives_weight);
      if (is_convolution &&
          any_named(has_images ? Shape{shape[images + 1]} : tail(shape, spatial + 2)))
        refuse(*node_);
      x[i] = plain(x[i], without(range(std::ssize(shape)), has_images ? Ints{images} : Ints{}));
      if (gives_weight) x[i] = zeroed(padding_.with_factors(x[i], images, x[0].factors[images]));
      x[i] = padding_.filled(
          x[i],
          range(std::ssize(shape) - (node_->op == Op::fold ? 2 : 1) * spatial, std::ssize(shape)),
          false);
    }
    Padded results = apply(x);
    if (is_convolution && !gives_weight) results[0].factors[images] = x[0].factors[images];
    return results;
  }

  const GraphData& graph_;
  Padding& padding_;
  Padded values_;
  std::vector<bool> to_zero_;
  const Node* node_ = nullptr;
};

}  // namespace

GraphData pad_graph(const GraphData& graph, const DimValues& largest) {
  const GraphData parts = in_primitives(graph);
  check_room(parts, largest);
  Trace trace(Trace::Kind::root);
  trace.origin() =
      Origin{.name = "padding", .provenance = {.made_by = "padding"}, .rewriting = true};
  Tensors inputs;
  for (const auto& [name, value] : parts.inputs)
    inputs.push_back(trace.add_input(name, specialized(parts.types[value], largest)));
  std::string sizes = "sizes";
  while (std::ranges::count(parts.inputs, sizes, &NamedValue::name) > 0) sizes += "_";
  Padding padding(largest, trace.add_input(sizes, {i64, {std::ssize(largest)}}));
  Padder padder(parts, padding);
  Padded given;
  for (const NamedValue& input : parts.inputs) {
    const Tensor& x = inputs[given.size()];
    const Shape& shape = parts.types[input.value].shape;
    given.push_back(any_named(shape) ? padding.reshaped({flatten(x), {{product(shape)}}}, shape)
                                     : PaddedTensor{x, plain_factors(shape)});
  }
  const Padded results = padder.run(given);
  Tensors outputs;
  for (const NamedValue& output : parts.outputs) {
    const PaddedTensor& y = results[outputs.size()];
    const Shape flat = {parts.types[output.value].num_elements()};
    outputs.push_back(any_named(flat)
                          ? reshape(padding.with_factors(padding.reshaped(y, flat), 0, flat).tensor,
                                    y.tensor.shape())
                          : y.tensor);
  }
  return without_dead_nodes(trace.finish(outputs, names_of(parts.outputs)));
}

std::vector<Array> with_sizes(std::vector<Array> inputs, const DimValues& sizes) {
  const Array& all = inputs.emplace_back(allocate_host_array({i64, {std::ssize(sizes)}}));
  std::ranges::copy(std::views::values(sizes), static_cast<int64_t*>(data_of(all)));
  return inputs;
}

}  // namespace plait::internal
