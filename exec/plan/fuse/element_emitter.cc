#include "plait/exec/plan/fuse/element_emitter.h"

#include <utility>

#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

Indices broadcast_indices(const Indices& indices, const Shape& shape) {
  Indices result(indices.end() - std::ssize(shape), indices.end());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) result[axis] = 0;
  }
  return result;
}

// Group by group of axes with equal products. An index that is out of range under a guard then does
// not entangle those of other axes, which would cost the wide accesses along them.
Indices reshaped_indices(const Indices& indices, const Shape& result, const Shape& source) {
  Indices found;
  Index position;
  int64_t elements = 1;
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) continue;
    position = position * result[axis] + indices[axis];
    elements *= result[axis];
    Shape group;
    while (product(group) < elements) group.push_back(source[found.size() + group.size()]);
    if (product(group) != elements) continue;
    for (const Index& index : unflatten_index(std::exchange(position, 0), group))
      found.push_back(index);
    elements = 1;
  }
  found.resize(source.size());
  return found;
}

// For the views in which every element of the result comes from the operand.
Indices source_indices(const Node& node, const Shape& source, const Shape& result,
                       Indices indices) {
  const Attributes& attributes = node.attributes;
  switch (node.op) {
    case Op::reshape:
      return reshaped_indices(indices, result, source);
    case Op::broadcast:
      return broadcast_indices(indices, source);
    case Op::transpose: {
      Indices permuted(indices.size());
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        permuted[attributes.ints("permutation")[axis]] = indices[axis];
      }
      return permuted;
    }
    case Op::slice:
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        indices[axis] =
            indices[axis] * attributes.ints("step")[axis] + attributes.ints("start")[axis];
      }
      return indices;
    case Op::flip:
      for (const int64_t axis : attributes.ints("axes")) {
        indices[axis] = Index(source[axis] - 1) - indices[axis];
      }
      return indices;
    case Op::unfold: {
      const size_t spatial = attributes.ints("stride").size();
      for (size_t i = 0; i < spatial; ++i) {
        Index& position = indices[source.size() - spatial + i];
        position = position * attributes.ints("stride")[i] +
                   indices[source.size() + i] * attributes.ints("dilation")[i];
      }
      indices.resize(source.size());
      return indices;
    }
    default:
      fail_internal("the planner cannot compute ", info(node.op).name, " in a kernel.");
  }
}

Op combiner(const Node& node) { return node.op == Op::fold ? Op::sum : node.op; }

}  // namespace

bool is_reducing(const Node& node) {
  return node.op == Op::fold || info(node.op).family == Family::reduction;
}

Shape reduced_extents(const GraphData& graph, const Node& node) {
  const Shape& source = graph.types[node.operands[0]].shape;
  if (node.op != Op::fold) return picked(source, node.attributes.ints("axes"));
  // How many windows can cover one element.
  const Ints& stride = node.attributes.ints("stride");
  Shape extents = tail(source, std::ssize(stride));
  for (size_t i = 0; i < stride.size(); ++i) {
    if (node.attributes.ints("dilation")[i] == 1) extents[i] = ceil_div(extents[i], stride[i]);
  }
  return extents;
}

int ElementEmitter::element(ValueId value, const Indices& indices, int guard) {
  if (const std::optional<StoredValue>& stored = values_.stored[value]) {
    return builder_.add({.kind = Kind::load,
                         .dtype = values_.type(value).dtype,
                         .index = stored->layout.substitute(indices),
                         .argument = stored->buffer,
                         .guard = guard});
  }
  const auto [entry, is_new] = emitted_.try_emplace({value, indices, guard});
  if (is_new) entry->second = compute(value, indices, guard);
  return entry->second;
}

int ElementEmitter::compute(ValueId value, const Indices& indices, int guard) {
  const Node& node = *values_.producer(value);
  const TensorType& type = values_.type(value);
  nodes_.push_back(&node);
  if (is_reducing(node)) return unrolled_reduction(node, indices, guard);
  if (info(node.op).family == Family::elementwise) return elementwise(node, indices, guard);
  switch (node.op) {
    case Op::literal:
    case Op::full:
      return builder_.constant(node.attributes.scalar("value"), type.dtype);
    case Op::iota:
      return builder_.cast(builder_.add({.kind = Kind::index, .dtype = i64, .index = indices[0]}),
                           type.dtype);
    case Op::random_bits:
      return random_word(node, indices, guard);
    case Op::pad:
      return padded(node, indices, guard);
    case Op::concat:
      return concatenated(node, indices, guard);
    case Op::gather:
      return element(node.operands[0], indexed(node, indices, guard), guard);
    default:
      const ValueId source = node.operands.at(0);
      return element(source, source_indices(node, values_.type(source).shape, type.shape, indices),
                     guard);
  }
}

int ElementEmitter::broadcast_element(ValueId value, const Indices& indices, int guard) {
  return element(value, broadcast_indices(indices, values_.type(value).shape), guard);
}

int ElementEmitter::elementwise(const Node& node, const Indices& indices, int guard) {
  const DType dtype = values_.type(node.results[0]).dtype;
  std::vector<int> operands;
  operands.reserve(node.operands.size());
  for (const ValueId operand : node.operands) {
    operands.push_back(broadcast_element(operand, indices, guard));
  }
  if (node.op == Op::cast) return builder_.cast(operands[0], dtype);
  if (node.op != Op::check_index) {
    return builder_.apply(node.op == Op::bias_add ? Op::add : node.op, dtype, operands);
  }
  return builder_.add({.kind = Kind::check_index,
                       .dtype = i64,
                       .operands = {builder_.cast(operands[0], i64)},
                       .guard = guard,
                       .limit = node.attributes.integer("size"),
                       .site = values_.index_check_sites.at(&node)});
}

Indices ElementEmitter::indexed(const Node& node, const Indices& indices, int guard) {
  const Shape& shape = values_.type(node.operands[0]).shape;
  const int64_t axis = node.attributes.integer("axis");
  Indices result = broadcast_indices(indices, shape);
  result[axis] = Index::computed(broadcast_element(node.operands[1], indices, guard), shape[axis]);
  return result;
}

int ElementEmitter::random_word(const Node& node, Indices indices, int guard) {
  constexpr int64_t kWordsPerBlock = 4;
  const Index position = std::exchange(indices.back(), 0);
  const int key0 = element(node.operands[0], indices, guard);
  indices.back() = 1;
  const int key1 = element(node.operands[0], indices, guard);
  const auto number = [&](const Index& index) {
    return builder_.add({.kind = Kind::index, .dtype = i64, .index = index});
  };
  const auto attribute = [&](const char* name) {
    return builder_.constant(node.attributes.integer(name), i64);
  };
  const int counter =
      builder_.apply(Op::add, i64, {number(position / kWordsPerBlock), attribute("offset")});
  return builder_.apply(
      Op::random_bits, u32,
      {key0, key1, counter, attribute("stream"), number(position % kWordsPerBlock)});
}

int ElementEmitter::element_or(ValueId value, const Indices& indices, int guard, int inner,
                               int otherwise) {
  if (inner == KernelBuilder::kNever) return otherwise;
  const int inside = element(value, indices, inner);
  if (inner == guard) return inside;
  return builder_.apply(Op::where, values_.type(value).dtype, {inner, inside, otherwise});
}

int ElementEmitter::padded(const Node& node, const Indices& indices, int guard) {
  const TensorType& source = values_.type(node.operands[0]);
  Indices inside;
  int inner = guard;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const int64_t step = node.attributes.ints("interior")[axis] + 1;
    const Index position = indices[axis] - node.attributes.ints("low")[axis];
    inner = builder_.guard_range(inner, position, (source.shape[axis] - 1) * step + 1);
    inner = builder_.guard_range(inner, position % step, 1);
    inside.push_back(position / step);
  }
  return element_or(node.operands[0], inside, guard, inner,
                    builder_.constant(node.attributes.scalar("value"), source.dtype));
}

int ElementEmitter::concatenated(const Node& node, const Indices& indices, int guard) {
  const int64_t axis = node.attributes.integer("axis");
  int result = builder_.constant(0, values_.type(node.results[0]).dtype);
  Indices inside = indices;
  for (const ValueId part : node.operands) {
    const int64_t size = values_.type(part).shape[axis];
    result =
        element_or(part, inside, guard, builder_.guard_range(guard, inside[axis], size), result);
    inside[axis] = inside[axis] - size;
  }
  return result;
}

int ElementEmitter::fold_term(const Node& node, const Indices& indices, const Indices& reduced,
                              int guard) {
  const TensorType& source = values_.type(node.operands[0]);
  const size_t spatial = reduced.size();
  Indices inside = indices;
  int inner = guard;
  for (size_t i = 0; i < spatial; ++i) {
    const size_t axis = indices.size() - spatial + i;
    const int64_t stride = node.attributes.ints("stride")[i];
    const int64_t dilation = node.attributes.ints("dilation")[i];
    Index offset = reduced[i];
    if (dilation == 1) {
      // Counts back from the last window that starts at or before the element.
      offset = indices[axis] % stride + reduced[i] * stride;
      inside[axis] = indices[axis] / stride - reduced[i];
      inner = builder_.guard_range(inner, offset, source.shape[axis + spatial]);
      inner = builder_.guard_range(inner, inside[axis], source.shape[axis]);
    } else {
      const Index start = indices[axis] - offset * dilation;
      inside[axis] = start / stride;
      inner = builder_.guard_range(inner, start, (source.shape[axis] - 1) * stride + 1);
      inner = builder_.guard_range(inner, start % stride, 1);
    }
    inside.push_back(offset);
  }
  return element_or(node.operands[0], inside, guard, inner, builder_.constant(0, source.dtype));
}

int ElementEmitter::term(const Node& node, const Indices& indices, const Indices& reduced,
                         int guard) {
  const TensorType& source = values_.type(node.operands[0]);
  const DType wide = accumulator_type(source.dtype);
  if (node.op == Op::fold) return builder_.cast(fold_term(node, indices, reduced, guard), wide);
  const Ints& axes = node.attributes.ints("axes");
  const Ints kept = without(range(source.rank()), axes);
  Indices inside(source.rank());
  for (size_t i = 0; i < axes.size(); ++i) inside[axes[i]] = reduced[i];
  for (size_t i = 0; i < kept.size(); ++i) inside[kept[i]] = indices[i];
  return builder_.cast(element(node.operands[0], inside, guard), wide);
}

int ElementEmitter::unrolled_reduction(const Node& node, const Indices& indices, int guard) {
  const DType dtype = values_.type(node.results[0]).dtype;
  const Shape extents = reduced_extents(values_.graph(), node);
  const Op pairwise = node.op == Op::amax   ? Op::maximum
                      : node.op == Op::amin ? Op::minimum
                                            : Op::add;
  int result = builder_.constant(0, dtype);
  for (int64_t i = 0; i < product(extents); ++i) {
    const int next = term(node, indices, unflatten_index(i, extents), guard);
    result = i == 0 ? next : builder_.apply(pairwise, accumulator_type(dtype), {result, next});
  }
  return builder_.cast(result, dtype);
}

int ElementEmitter::reduction(const Node& node, const Indices& indices, const Indices& reduced) {
  const DType dtype = values_.type(node.results[0]).dtype;
  nodes_.push_back(&node);
  const int total = builder_.add({.kind = Kind::reduce,
                                  .dtype = accumulator_type(dtype),
                                  .op = combiner(node),
                                  .operands = {term(node, indices, reduced, kNoGuard)}});
  return builder_.cast(total, dtype);
}

}  // namespace plait::internal
