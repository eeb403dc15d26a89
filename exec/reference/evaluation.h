// What the reference's ops share.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/ir.h"

namespace plait::internal {

// A node with one result, and its operands' values.
struct Evaluation {
  const Node& node;
  const Attributes& attributes;
  const std::vector<Array>& operands;
  const TensorType& result;
  Op reported_op;  // the node's own, or the composite that it is a part of

  const Shape& shape(int operand) const { return operands[operand].shape(); }
  // Fails unless 0 <= index < size.
  int64_t checked(int64_t index, int64_t size) const;
};

// One for each file. A result has at least one element.
Array evaluate_basic(const Evaluation& evaluation);
Array evaluate_view(const Evaluation& evaluation);
Array evaluate_window(const Evaluation& evaluation);
Array evaluate_statistic(const Evaluation& evaluation);
Array evaluate_lines(const Evaluation& evaluation);
Array evaluate_fft(const Evaluation& evaluation);
Array evaluate_random_bits(const Evaluation& evaluation);

// A primitive of graph/linalg_ops.def.
std::vector<Array> evaluate_linalg(const Node& node, const std::vector<Array>& operands,
                                   const Types& types);

// An op of graph/subgraph_ops.def, and a graph that it holds.
std::vector<Array> evaluate_subgraph_op(const Node& node, const std::vector<Array>& operands,
                                        const Types& results);
std::vector<Array> evaluate_graph(const GraphData& graph, const std::vector<Array>& inputs);

using Reals = std::vector<double>;

// The elements as double or int64_t, and back.
template <class T>
std::vector<T> widened(const Array& array);
template <class T>
Array rounded(const std::vector<T>& values, const TensorType& type);

Array filled(const TensorType& type, Scalar value);

// The strides with which `shape` is read when it is broadcast to `rank` axes.
Ints broadcast_strides(const Shape& shape, size_t rank);

// For each position in `shape`, in row-major order, calls `visit` with one offset for each list of
// strides.
template <class Visit, class... Strides>
void walk(const Shape& shape, const Visit& visit, const Strides&... strides) {
  constexpr size_t kCount = sizeof...(Strides);
  if (contains(shape, 0)) return;
  const std::array<const int64_t*, kCount> steps = {strides.data()...};
  std::array<int64_t, kCount> offsets = {};
  Ints position(shape.size());
  // Returns whether the axis wrapped around.
  const auto advance = [&](int64_t axis) {
    const bool wraps = ++position[axis] == shape[axis];
    if (wraps) position[axis] = 0;
    for (size_t i = 0; i < kCount; ++i)
      offsets[i] += steps[i][axis] * (wraps ? 1 - shape[axis] : 1);
    return wraps;
  };
  for (int64_t axis = 0; axis >= 0;) {
    std::apply(visit, offsets);
    axis = std::ssize(shape) - 1;
    while (axis >= 0 && advance(axis)) --axis;
  }
}

// Calls `visit(element, group)` for each element of `shape`, where a group is the elements that
// differ only along `axes`.
template <class Visit>
void walk_groups(const Shape& shape, const Ints& axes, const Visit& visit) {
  walk(shape, visit, row_major_strides(shape),
       broadcast_strides(with_ones_at(shape, axes), shape.size()));
}

using Evaluator = Array (*)(const Evaluation&);

// Some composites have loops of their own, which makes them a check on their decompositions. Null
// for the others.
Evaluator evaluator_of(Op op);

}  // namespace plait::internal
