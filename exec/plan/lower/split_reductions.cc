#include <limits>

#include "plait/exec/plan/ir/def_use.h"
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

// How a reduction is cut into two stages, which need no atomics and so give the same bits on every
// run. The first keeps the outermost reduced axes, and `parts` of the next one.
struct Stages {
  int64_t axis = 0;
  int64_t parts = 1;
  int64_t padding = 0;  // of that axis
  Shape shape;          // with that axis as two
  Ints inner;           // of `shape`
  Ints outer;
};

std::optional<Stages> stages_for(const Node& node, const Shape& shape) {
  Ints axes = node.attributes.ints("axes");
  std::ranges::sort(axes);
  if (axes.empty() || product(shape) == 0) return std::nullopt;
  int64_t parts = reduction_parts(shape, axes);
  if (parts < 4) return std::nullopt;
  int64_t cut = 0;
  while (shape[axes[cut]] <= parts) parts /= shape[axes[cut++]];
  const int64_t axis = axes[cut];
  for (int64_t divisor = parts; divisor * 3 > parts; --divisor) {
    if (shape[axis] % divisor != 0) continue;
    parts = divisor;
    break;
  }
  const int64_t part_size = ceil_div(shape[axis], parts);
  Stages stages = {axis,
                   parts,
                   parts * part_size - shape[axis],
                   inserted(shape, axis, parts),
                   shifted(tail(axes, std::ssize(axes) - cut), 1),
                   head(axes, cut + 1)};
  stages.shape[axis + 1] = part_size;
  return stages;
}

Tensor reduced(Op op, const Tensor& x, const Ints& axes) {
  return record(op, {x}, {{"axes", axes}});
}

Tensor in_two_stages(Op op, const Tensor& operand, const Stages& stages) {
  Tensor x = converted(operand, accumulator_type(operand.dtype()));
  if (stages.padding > 0) {
    std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
    widths[stages.axis].second = stages.padding;
    x = pad(x, widths, neutral_element(op, x.dtype()));
  }
  return converted(reduced(op, reduced(op, reshape(x, stages.shape), stages.inner), stages.outer),
                   operand.dtype());
}

// In a sum of (x - mean)^2, as a variance has it, the subtraction.
const Node* find_centring(const Node& sum, const DefUse& links, const PlanOptions& options) {
  const Node* square = links.producer(sum.operands[0], Op::multiply);
  if (sum.op != Op::sum || square == nullptr || square->operands[0] != square->operands[1])
    return nullptr;
  const Node* centring = links.producer(square->operands[0], Op::subtract);
  // Outside a composite, exact numerics round each difference and each square.
  if (centring == nullptr ||
      (!options.relaxed && centring->provenance.made_by == info(Op::subtract).name))
    return nullptr;
  const auto& [dtype, shape] = links.type(centring->operands[0]);
  const Ints& axes = sum.attributes.ints("axes");
  const ValueId mean = centring->operands[1];
  const Node* division =
      links.producer(links.root_of(mean, [](ValueId) { return false; }), Op::divide);
  const Node* total =
      division == nullptr
          ? nullptr
          : links.producer(links.root_of(division->operands[0], [](ValueId) { return false; }),
                           Op::sum);
  return total != nullptr && total->operands[0] == centring->operands[0] && !is_half(dtype) &&
                 shape == links.type(sum.operands[0]).shape &&
                 links.type(mean).shape == with_ones_at(shape, axes)
             ? centring
             : nullptr;
}

// The sum of (x - mean)^2, by a first stage that does not wait for the mean, and so shares its pass
// over x. Each part is centred on its own first element. That is no further from the part's mean
// than its variance shows, so a large mean does not cancel the result as it does in E[x^2] -
// E[x]^2.
Tensor squared_deviations(const Tensor& x, const Tensor& mean, const Stages& stages) {
  const Tensor parts = reshape(x, stages.shape);
  Tensor first = parts;
  for (const int64_t axis : stages.inner) first = slice(first, axis, 0, 1);
  first = broadcast_to(first, stages.shape);
  const Tensor near = parts - first;
  const Tensor plain = reduced(Op::sum, near, stages.inner);
  const Tensor squares = reduced(Op::sum, near * near, stages.inner);
  // As a result of the first stage, so that the second need not touch x.
  const Tensor origin = reduced(Op::amax, first, stages.inner);
  const Tensor shift = origin - reshape(mean, with_ones_at(plain.shape(), stages.outer));
  const Tensor moved = shift * static_cast<double>(product(picked(stages.shape, stages.inner)));
  return reduced(Op::sum, squares + shift * (plain * 2 + moved), stages.outer);
}

}  // namespace

GraphData split_reductions(GraphData graph, const PlanOptions& options) {
  const DefUse links(graph);
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) -> Tensors {
    if (info(node.op).family != Family::reduction) return {};
    const std::optional<Stages> stages = stages_for(node, graph.types[node.operands[0]].shape);
    if (!stages) return {};
    if (const Node* centring =
            stages->padding == 0 ? find_centring(node, links, options) : nullptr) {
      const Tensors x = values.tensors_of(centring->operands);
      return {squared_deviations(x[0], x[1], *stages)};
    }
    return {in_two_stages(node.op, values.tensors_of(node.operands)[0], *stages)};
  });
}

}  // namespace plait::internal
