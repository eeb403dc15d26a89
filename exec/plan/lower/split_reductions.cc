#include <limits>

#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// Into how many parts to cut each row of a reduction whose rows are too few to fill a device.
// Rows that end the shape take a block each. Others share a block, so more of them are needed.
int64_t reduction_parts(const Shape& shape, const Ints& axes) {
  const int64_t columns = product(picked(shape, axes));
  const int64_t rows = product(without(shape, axes));
  const bool rows_are_contiguous = product(tail(shape, std::ssize(shape) - axes[0])) == columns;
  const int64_t wanted_rows = rows_are_contiguous ? 512 : 32768;
  const int64_t least_columns = rows_are_contiguous ? 2048 : 128;
  return std::min({wanted_rows / rows, columns / least_columns, int64_t{512}});
}

Scalar neutral_element(Op op, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (op == Op::sum) return 0;
  if (dtype == boolean) return op == Op::amin;
  return convert(op == Op::amax ? -kInfinity : kInfinity, dtype);
}

// Two stages of reduction, which need no atomics and so give the same bits on every run.
Tensors in_two_stages(const Node& node, const Tensors& operands, const TensorType& result) {
  const Tensor& operand = operands[0];
  Ints axes = node.attributes.ints("axes");
  std::ranges::sort(axes);
  if (axes.empty() || operand.type().num_elements() == 0) return {};
  int64_t parts = reduction_parts(operand.shape(), axes);
  if (parts < 4) return {};

  // The first stage keeps the outermost reduced axes, and a part of the next one.
  size_t cut = 0;
  while (operand.shape()[axes[cut]] <= parts) parts /= operand.shape()[axes[cut++]];
  const int64_t axis = axes[cut];
  const int64_t size = operand.shape()[axis];
  for (int64_t divisor = parts; divisor * 3 > parts; --divisor) {
    if (size % divisor != 0) continue;
    parts = divisor;
    break;
  }
  const int64_t part_size = ceil_div(size, parts);

  Tensor x = converted(operand, accumulator_type(operand.dtype()));
  if (parts * part_size != size) {
    std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
    widths[axis].second = parts * part_size - size;
    x = pad(x, widths, neutral_element(node.op, x.dtype()));
  }
  Shape shape = inserted(x.shape(), axis, parts);
  shape[axis + 1] = part_size;
  const Ints inner = shifted(tail(axes, std::ssize(axes) - cut), 1);
  const Tensor partial = record(node.op, {reshape(x, shape)}, {{"axes", inner}});
  return {converted(record(node.op, {partial}, {{"axes", head(axes, cut + 1)}}), result.dtype)};
}

}  // namespace

GraphData split_reductions(GraphData graph, const PlanOptions& /*options*/) {
  return replace_ops(std::move(graph), {Op::sum, Op::amax, Op::amin}, in_two_stages);
}

}  // namespace plait::internal
