#include <limits>
#include <numeric>
#include <set>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/matmul_readers.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// Into how many parts to cut each row of a reduction whose rows are too few to fill a device.
// Rows that end the shape take a block each. Others share a block, so more of them are needed.
int64_t reduction_parts(const Shape& shape, const Ints& axes, bool has_row_kernel,
                        const Target& target) {
  const int64_t columns = product(picked(shape, axes));
  const int64_t rows = product(without(shape, axes));
  const bool rows_are_contiguous = product(tail(shape, std::ssize(shape) - axes[0])) == columns;
  const int64_t wanted_rows = rows_are_contiguous ? 512 : 32768;
  const int64_t least_columns = rows_are_contiguous ? 2048 : 128;
  const int64_t parts = std::min({wanted_rows / rows, columns / least_columns, int64_t{512}});
  // With a part for each block that fits the device, a kernel of rows can take the sum along.
  constexpr int64_t kLeastGroup = 16;
  // Where there is one, each example of a batch has its share of them.
  const bool keeps_the_last_axis =
      axes.back() + 2 == std::ssize(shape) &&
      (has_row_kernel ? product(head(shape, axes[0])) : 1) * shape.back() == rows;
  const int64_t batch = keeps_the_last_axis ? rows / shape.back() : 1;
  return keeps_the_last_axis && shape.back() <= kMaxColumnsToSum &&
                 batch * columns >= kLeastGroup * target.multiprocessors * 3 / 4 && target.is_gpu()
             ? std::max(parts, std::min(2 * target.multiprocessors / batch, columns / kLeastGroup))
             : parts;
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
  Ints order = {};  // if not empty, the operand is first transposed so
};

// A first stage that can be a matmul's epilogue: it sums the lines of each part of a tile.
std::optional<Stages> stages_of_tiles(const Node& node, const Shape& shape, const Index& position,
                                      const Shape& matmul) {
  const std::optional<Ints> strides = strides_of(position, shape.size());
  if (!strides) return std::nullopt;
  const Ints& axes = node.attributes.ints("axes");
  const int64_t n = matmul[2];
  const int64_t rows = product(picked(shape, axes));
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_in_the_rows = (*strides)[axis] >= n && (*strides)[axis] < n * rows;
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (shape[axis] > 1 && is_in_the_rows != is_reduced) return std::nullopt;
  }
  int64_t height = kGemmPartLines;
  while (std::gcd(rows, matmul[1]) % height != 0) --height;
  if (height < kLeastGemmPartLines || product(shape) % (rows * n) != 0) return std::nullopt;
  Ints order = range(std::ssize(shape));
  std::ranges::stable_sort(order, std::greater<>(), [&](int64_t axis) { return (*strides)[axis]; });
  return Stages{.shape = {product(shape) / (rows * n), rows / height, height, n},
                .inner = {2},
                .outer = {1},
                .order = order};
}

std::optional<Stages> stages_for(Ints axes, const Shape& shape, bool has_row_kernel,
                                 const Target& target) {
  std::ranges::sort(axes);
  if (axes.empty() || product(shape) == 0) return std::nullopt;
  int64_t parts = reduction_parts(shape, axes, has_row_kernel, target);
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
  // Where only the last axis is kept, the others may have a divisor together that this one lacks.
  const int64_t columns = product(picked(shape, axes));
  if (stages.padding > 0 && axes.size() > 1 && axes == range(std::ssize(shape) - 1)) {
    std::optional<Stages> flat = stages_for({0}, {columns, shape.back()}, has_row_kernel, target);
    if (flat && flat->padding == 0) return flat;
  }
  return stages;
}

Tensor reduced(Op op, const Tensor& x, const Ints& axes) {
  return record(op, {x}, {{"axes", axes}});
}

Tensor in_parts(const Tensor& x, const Stages& stages) {
  return reshape(stages.order.empty() ? x : transpose(x, stages.order), stages.shape);
}

// The second stage's result, in the shape of that of `node`.
Tensor as_result(const Tensor& total, const Node& node, const Shape& shape, const Stages& stages) {
  if (stages.order.empty()) return total;
  const Ints& axes = node.attributes.ints("axes");
  const Tensor x = reshape(total, picked(with_ones_at(shape, axes), stages.order));
  return reshape(transpose(x, inverse_permutation(stages.order)), without(shape, axes));
}

Tensor in_two_stages(Op op, const Tensor& operand, const Stages& stages) {
  Tensor x = converted(operand, accumulator_type(operand.dtype()));
  if (stages.padding > 0) {
    std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
    widths[stages.axis].second = stages.padding;
    x = pad(x, widths, neutral_element(op, x.dtype()));
  }
  return converted(reduced(op, reduced(op, in_parts(x, stages), stages.inner), stages.outer),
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
  const Tensor parts = in_parts(x, stages);
  Tensor first = parts;
  for (const int64_t axis : stages.inner) first = slice(first, axis, 0, 1);
  first = broadcast_to(first, stages.shape);
  const Tensor near = parts - first;
  const Tensor plain = reduced(Op::sum, near, stages.inner);
  const Tensor squares = reduced(Op::sum, near * near, stages.inner);
  const auto count = static_cast<double>(product(picked(stages.shape, stages.inner)));
  const Tensor spread = squares - plain * plain / count;
  const Tensor centre = reshape(stages.order.empty() ? mean : transpose(mean, stages.order),
                                with_ones_at(plain.shape(), stages.outer));
  const Tensor shift = reduced(Op::sum, parts, stages.inner) / count - centre;
  return reduced(Op::sum, spread + shift * shift * count, stages.outer);
}

// A loop can follow its operand's order in memory only if it sees the axes.
GraphData reduce_before_flattening(GraphData graph) {
  const DefUse links(graph);
  const auto unflattened = [&](const Node& node) -> const Node* {
    if (info(node.op).family != Family::reduction) return nullptr;
    const Node* view = links.producer(node.operands[0], Op::reshape);
    const Shape& kept = links.type(node.results[0]).shape;
    if (view == nullptr || node.attributes.ints("axes") != Ints{std::ssize(kept)} ||
        links.type(node.operands[0]).rank() != std::ssize(kept) + 1) {
      return nullptr;
    }
    const Shape& shape = links.type(view->operands[0]).shape;
    return shape.size() > kept.size() + 1 && head(shape, std::ssize(kept)) == kept ? view : nullptr;
  };
  if (std::ranges::none_of(graph.nodes, unflattened)) return graph;
  return without_dead_nodes(
      replace_nodes(graph, [&](const Node& node, const Replayer& values) -> Tensors {
        const Node* view = unflattened(node);
        if (view == nullptr) return {};
        const Tensor x = values.tensors_of(view->operands)[0];
        return {reduced(node.op, x, range(links.type(node.results[0]).rank(), x.rank()))};
      }));
}

}  // namespace

GraphData split_reductions(GraphData graph, const PlanOptions& options) {
  graph = reduce_before_flattening(std::move(graph));
  const DefUse links(graph);
  const std::vector<std::optional<MatmulReader>> readers = find_matmul_readers(graph, options);
  std::set<std::pair<int64_t, int64_t>> reduced_by_rows;  // the widths and sizes of such tensors
  for (const Node& node : graph.nodes) {
    if (info(node.op).family != Family::reduction) continue;
    const Shape& shape = graph.types[node.operands[0]].shape;
    if (node.attributes.ints("axes") == Ints{std::ssize(shape) - 1})
      reduced_by_rows.emplace(shape.back(), product(shape));
  }
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) -> Tensors {
    if (info(node.op).family != Family::reduction || node.attributes.ints("axes").empty())
      return {};
    const Node* centring = find_centring(node, links, options);
    const Shape& shape = graph.types[node.operands[0]].shape;
    const std::optional<MatmulReader>& reader =
        readers[(centring != nullptr ? *centring : node).operands[0]];
    std::optional<Stages> stages =
        reader ? stages_of_tiles(node, shape, reader->position, graph.types[reader->result].shape)
               : std::nullopt;
    if (!stages)
      stages = stages_for(node.attributes.ints("axes"), shape,
                          reduced_by_rows.contains({shape.back(), product(shape)}), options.target);
    if (!stages) return {};
    const bool is_variance = centring != nullptr && stages->padding == 0;
    const Tensors x = values.tensors_of((is_variance ? *centring : node).operands);
    const Tensor total = is_variance ? squared_deviations(x[0], x[1], *stages)
                                     : in_two_stages(node.op, x[0], *stages);
    return {as_result(total, node, shape, *stages)};
  });
}

}  // namespace plait::internal
