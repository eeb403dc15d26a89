#include "plait/rewrite/sharding/splits.h"

#include <algorithm>

#include "plait/graph/custom_signature.h"

namespace plait::internal {
namespace {

using Cuts = std::vector<std::optional<Cut>>;

// A node, and the cut of one of its operands. The axis of a cut is never of size 1, so an axis of
// that size beside it is one that broadcasts.
struct Site {
  const Node& node;
  Types operands;
  Types results;
  size_t index = 0;
  Cut cut = {};

  const TensorType& operand() const { return operands[index]; }
  int64_t size() const { return operand().shape[cut.axis]; }
  const Ints& ints(const std::string& name) const { return node.attributes.ints(name); }
};

int64_t position_in(const Ints& values, int64_t value) {
  return std::ranges::find(values, value) - values.begin();
}

std::optional<Cut> if_it_has(const TensorType& type, Cut cut, int64_t size) {
  const bool has_it = cut.axis >= 0 && cut.axis < type.rank() && type.shape[cut.axis] == size;
  return has_it ? std::optional(cut) : std::nullopt;
}

std::optional<Cut> broadcast_from(const TensorType& operand, const TensorType& result, Cut cut) {
  return if_it_has(operand, cut.moved_to(cut.axis - result.rank() + operand.rank()),
                   result.shape[cut.axis]);
}

Split broadcasting(const Site& s, Cut of_result) {
  Split split = {.results = {of_result}};
  for (const TensorType& operand : s.operands) {
    split.operands.push_back(broadcast_from(operand, s.results[0], of_result));
  }
  return split;
}

// The same elements of a tensor in another shape.
std::optional<Cut> reshaped(Cut cut, const Shape& from, const Shape& to, const Ranks& ranks) {
  Dim outer = Dim(product(head(from, cut.axis))) * cut.outer;
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    // The cut is in the first axis that does not go into what lies outside it.
    const std::optional<Dim> rest = exact_quotient(outer, to[axis]);
    if (rest) {
      outer = *rest;
    } else if (to[axis] != 0 && exact_quotient(to[axis], outer * ranks.count)) {
      return Cut{axis, outer};
    } else {
      break;
    }
  }
  return std::nullopt;
}

// For an op whose operands have their first axes in common, and which treats each position on
// the cut one by itself. The results lack the axes `dropped`.
Split aligned(const Site& s, const Ints& dropped = {}) {
  const auto is_earlier = [&](int64_t axis) { return axis < s.cut.axis; };
  const Cut of_result = s.cut.moved_to(s.cut.axis - std::ranges::count_if(dropped, is_earlier));
  Split split;
  for (const TensorType& type : s.operands) {
    split.operands.push_back(if_it_has(type, s.cut, s.size()));
  }
  for (const TensorType& type : s.results) {
    split.results.push_back(if_it_has(type, of_result, s.size()));
  }
  return split;
}

std::optional<Split> aligned_if(bool is_independent, const Site& s) {
  return is_independent ? std::optional(aligned(s)) : std::nullopt;
}

std::optional<Split> before_last(int64_t count, const Site& s, size_t operand = 0) {
  return aligned_if(s.cut.axis < s.operands[operand].rank() - count, s);
}

Ints named_axes(const Node& node) {
  const Attributes& attributes = node.attributes;
  return attributes.find("axis") != nullptr ? Ints{attributes.integer("axis")}
                                            : attributes.ints("axes");
}

std::optional<Split> reducing(const Site& s) {
  const Ints axes = named_axes(s.node);
  if (!contains(axes, s.cut.axis)) return aligned(s, axes);
  if (info(s.node.op).family != Family::reduction) return std::nullopt;
  return Split{{s.cut}, {std::nullopt}};
}

// For a slice or a pad.
bool keeps_axis(const Site& s, int64_t axis) {
  return s.operands[0].shape[axis] == s.results[0].shape[axis];
}

std::optional<Split> indexing(const Site& s) {
  if (s.cut.axis != s.node.attributes.integer("axis")) return aligned(s);
  if (s.index == 0) return std::nullopt;
  if (s.node.op == Op::gather) return Split{{std::nullopt, s.cut}, {s.cut}};
  return Split{{std::nullopt, s.cut, s.cut}, {std::nullopt}};
}

// Of the first two operands.
Split matrix_product(const Site& s) {
  const std::string own = s.index == 0 ? "lhs_" : "rhs_";
  const std::string other = s.index == 0 ? "rhs_" : "lhs_";
  Split split = {Cuts(2), Cuts(1)};
  split.operands[s.index] = s.cut;
  for (const std::string kind : {"batch", "contract"}) {
    if (!contains(s.ints(own + kind), s.cut.axis)) continue;
    const int64_t position = position_in(s.ints(own + kind), s.cut.axis);
    split.operands[1 - s.index] = s.cut.moved_to(s.ints(other + kind)[position]);
    if (kind == "batch") split.results[0] = s.cut.moved_to(position);
    return split;
  }
  const Ints paired = joined(s.ints(own + "batch"), s.ints(own + "contract"));
  const int64_t first_free = s.index == 0
                                 ? std::ssize(s.ints("lhs_batch"))
                                 : s.operands[0].rank() - std::ssize(s.ints("lhs_contract"));
  const Ints free_axes = without(range(s.operand().rank()), paired);
  split.results[0] = s.cut.moved_to(first_free + position_in(free_axes, s.cut.axis));
  return split;
}

std::optional<Split> product_with_bias(const Site& s) {
  if (s.index == 2) return std::nullopt;
  Split split = matrix_product(s);
  std::optional<Cut>& of_result = split.results[0];
  if (!of_result) return std::nullopt;
  const int64_t rank = s.operands[0].rank() + s.operands[1].rank() -
                       std::ssize(s.ints("lhs_batch")) - 2 * std::ssize(s.ints("lhs_contract"));
  of_result->axis += s.results[0].rank() - rank;
  split.operands.push_back(broadcast_from(s.operands[2], s.results[0], *of_result));
  return split;
}

std::optional<Split> convolving(const Site& s) {
  const int64_t batch_axis = s.operand().rank() - std::ssize(s.ints("stride")) - 2;
  if (s.cut.axis != batch_axis) return aligned_if(s.cut.axis < batch_axis, s);
  if (s.node.op == Op::convolution_backward_weight) return Split{{s.cut, s.cut}, {std::nullopt}};
  if (s.index == 1) return std::nullopt;
  return Split{{s.cut, std::nullopt}, {s.cut}};
}

std::optional<Split> split_by_batching(const Site& s) {
  switch (info(s.node.op).batching) {
    case Batching::broadcasting:
      return broadcasting(s, s.cut.moved_to(s.cut.axis + s.results[0].rank() - s.operand().rank()));
    case Batching::pointwise:
      return aligned(s);
    case Batching::named_axes:
    case Batching::lines:
      if (s.results[0].rank() < s.operands[0].rank()) return reducing(s);
      return aligned_if(!contains(named_axes(s.node), s.cut.axis), s);
    case Batching::last_axis:
      return before_last(1, s);
    case Batching::matrices:
      return before_last(2, s);
    case Batching::windows:
      return before_last(std::ssize(s.ints("stride")), s);
    case Batching::resizing:
      return before_last(std::ssize(s.ints("size")), s);
    case Batching::matmul:
      return s.operands.size() > 2 ? product_with_bias(s) : matrix_product(s);
    case Batching::convolution:
      return convolving(s);
    case Batching::leading_axes:
    case Batching::none:
      break;
  }
  return std::nullopt;
}

std::optional<Split> split_of(const Site& s, const Ranks& ranks) {
  switch (s.node.op) {
    case Op::reshape: {
      const auto cut = reshaped(s.cut, s.operand().shape, s.results[0].shape, ranks);
      return cut ? std::optional(Split{{s.cut}, {cut}}) : std::nullopt;
    }
    case Op::transpose:
      return Split{{s.cut}, {s.cut.moved_to(position_in(s.ints("permutation"), s.cut.axis))}};
    case Op::slice:
    case Op::pad:
      return aligned_if(keeps_axis(s, s.cut.axis), s);
    case Op::gather:
    case Op::scatter_add:
      return indexing(s);
    case Op::fold:
      return before_last(2 * std::ssize(s.ints("stride")), s);
    case Op::attention:
    case Op::attention_backward:
      return before_last(3, s);
    case Op::custom_call:
      if (s.node.attributes.find("core_rank") == nullptr) return std::nullopt;
      return before_last(s.node.attributes.integer("core_rank"), s);
    case Op::cross_entropy_backward:
      return before_last(1, s, /*operand=*/1);
    default:
      return split_by_batching(s);
  }
}

Site site_of(const GraphData& graph, const Node& node, size_t index = 0, Cut cut = {}) {
  return {node, graph.types_of(node.operands), graph.types_of(node.results), index, cut};
}

}  // namespace

std::optional<Split> split_from_operand(const GraphData& graph, const Node& node, size_t index,
                                        Cut cut, const Ranks& ranks) {
  return split_of(site_of(graph, node, index, cut), ranks);
}

std::optional<Split> split_from_result(const GraphData& graph, const Node& node, Cut cut,
                                       const Ranks& ranks) {
  const Site s = site_of(graph, node);
  if (node.op == Op::full || info(node.op).batching == Batching::broadcasting) {
    return broadcasting(s, cut);
  }
  std::optional<Cut> of_operand;
  if (node.op == Op::reshape) {
    of_operand = reshaped(cut, s.results[0].shape, s.operands[0].shape, ranks);
  } else if (node.op == Op::transpose) {
    of_operand = cut.moved_to(s.ints("permutation")[cut.axis]);
  } else if (node.op == Op::slice && keeps_axis(s, cut.axis)) {
    of_operand = cut;
  }
  return of_operand ? std::optional(Split{{of_operand}, {cut}}) : std::nullopt;
}

Attributes local_attributes(const Node& node, const Split& split,
                            const std::function<Shape(const Shape&, Cut)>& part_of) {
  const std::optional<Cut>& cut = split.results[0];
  if (node.op == Op::custom_call) {
    CustomSignature local = signature_of(node.attributes, {});
    for (TensorType& type : local.results) type.shape = part_of(type.shape, cut.value());
    return node.attributes.with("results", attributes_of("", local).text("results"));
  }
  for (const char* name : {"shape", "stop"}) {
    if (!cut || node.attributes.find(name) == nullptr) continue;
    return node.attributes.with(name, part_of(node.attributes.ints(name), *cut));
  }
  return node.attributes;
}

bool decomposes_into_sums(Op op) {
  const OpInfo& of_op = info(op);
  return of_op.family == Family::composite &&
         (of_op.batching == Batching::named_axes || of_op.batching == Batching::matmul);
}

}  // namespace plait::internal
