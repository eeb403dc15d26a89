// On CUDA, scatter_add adds atomically, so updates that meet are summed in an order that varies.
#include <utility>
#include <vector>

#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// Updates can meet along the indexed axis, and along those where the target is broadcast.
Ints meeting_axes(const Shape& target, const Shape& updates, int64_t indexed_axis) {
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
    if (axis == indexed_axis || target[axis] != updates[axis]) axes.push_back(axis);
  }
  return axes;
}

// All of `axes` become one, at `axis`. The others of them get the size 1.
Tensor merged_into(const Tensor& x, const Ints& axes, int64_t axis) {
  Ints permutation;
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other == axis) permutation = joined(permutation, axes);
    if (!contains(axes, other)) permutation.push_back(other);
  }
  Shape shape = with_ones_at(x.shape(), axes);
  shape[axis] = product(picked(x.shape(), axes));
  return reshape(transpose(x, permutation), shape);
}

Tensor padded_along(const Tensor& x, int64_t axis, int64_t before, int64_t after, Scalar value) {
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  widths[axis] = {before, after};
  return pad(x, widths, value);
}

// The last of each run of equal indices gets the run's sum. Each round doubles how far back the
// sums reach.
Tensor sums_of_runs(const Tensor& sorted, Tensor sums, int64_t axis) {
  const auto equals_one_before = [&](int64_t distance) {
    return slice(sorted, axis, distance) == slice(sorted, axis, 0, -distance);
  };
  for (int64_t distance = 1; distance < sorted.size(axis); distance *= 2) {
    const Tensor in_run = padded_along(equals_one_before(distance), axis, distance, 0, false);
    const Tensor earlier = padded_along(slice(sums, axis, 0, -distance), axis, distance, 0, 0);
    sums = where(in_run, earlier + sums, sums);
  }
  return where(padded_along(equals_one_before(1), axis, 0, 1, false), -0.0, sums);
}

}  // namespace

Tensors ordered_scatter(const Node& node, const Replayer& values) {
  if (node.op != Op::scatter_add) return {};
  const Tensors operands = values.tensors_of(node.operands);
  const Tensor& target = operands[0];
  const Tensor& updates = operands[2];
  const int64_t axis = node.attributes.integer("axis");
  const Ints axes = meeting_axes(target.shape(), updates.shape(), axis);
  if (!is_float(target.dtype()) || updates.type().num_elements() == 0 ||
      product(picked(updates.shape(), axes)) == 1) {
    return {};
  }
  const DType wide = accumulator_type(target.dtype());
  const Tensor indices = merged_into(operands[1], axes, axis);
  const Tensor order = argsort(indices, {.axis = axis});
  const Tensor sorted = gather(indices, axis, order);
  const Tensor terms = converted(gather(merged_into(updates, axes, axis), axis, order), wide);
  const Tensor result =
      record(Op::scatter_add, {converted(target, wide), sorted, sums_of_runs(sorted, terms, axis)},
             node.attributes);
  return {converted(result, target.dtype())};
}

GraphData order_scatters(GraphData graph, const PlanOptions& options) {
  graph = replace_nodes(graph, ordered_scatter);
  return expand(std::move(graph), options);
}

}  // namespace plait::internal
