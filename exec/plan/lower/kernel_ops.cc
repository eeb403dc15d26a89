#include "plait/exec/plan/lower/kernel_ops.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "plait/exec/plan/lower/aligned_matmuls.h"
#include "plait/exec/plan/lower/collectives.h"
#include "plait/exec/plan/lower/direct_matmuls.h"
#include "plait/exec/plan/lower/ordered_scatters.h"
#include "plait/exec/plan/lower/per_sample/per_sample.h"
#include "plait/exec/plan/lower/refused_matmuls.h"
#include "plait/exec/plan/lower/sparse_sums.h"
#include "plait/exec/plan/lower/tiled_matmuls.h"
#include "plait/exec/reference/constant_folding.h"
#include "plait/graph/core/element.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/rewrite/simplify/final.h"
#include "plait/trace/ops.h"
#include "plait/trace/replayer.h"

namespace plait::internal {
namespace {

// A concat tests every part for every element, so a long one becomes a tree.
constexpr size_t kMaxConcatParts = 8;

// Returns the node's new results, or none to keep it.
using Rule = std::function<Tensors(const Node&, const Tensors& operands, const TensorType& result)>;

GraphData apply_rule(const GraphData& graph, const Rule& rule) {
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    return rule(node, values.tensors_of(node.operands), graph.types[node.results[0]]);
  });
}

Tensors as_results(const std::optional<Tensor>& result) {
  return result ? Tensors{*result} : Tensors{};
}

bool needs_expanding(const GraphData& graph, const Node& node, const PlanOptions& options) {
  if (is_attention(node.op)) {
    return !prefers_fused_attention(node, graph.types_of(node.operands), options);
  }
  if (node.op == Op::linear) {
    // Its decomposition would multiply halves as f32s.
    return std::ranges::any_of(graph.types_of(node.operands), [](const TensorType& type) {
      return !is_half(type.dtype) || type.num_elements() == 0;
    });
  }
  const Family family = info(node.op).family;
  return family == Family::call || (family == Family::composite && node.op != Op::fold);
}

// Unlike a replay, this keeps every node as it is.
Tensors inlined(const GraphData& body, const Tensors& operands) {
  Replayer replayer(body, operands);
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    const Node& node = body.nodes[id];
    const Rewriting in_place_of = replayer.rewriting(id, info(node.op).name);
    replayer.bind(
        id, Trace::current().append(node.op, replayer.tensors_of(node.operands), node.attributes));
  }
  return replayer.outputs();
}

// Replaces calls and composites by what they mean.
GraphData expanded(GraphData graph, const PlanOptions& options) {
  const auto needs_it = [&](const Node& node) { return needs_expanding(graph, node, options); };
  while (std::ranges::any_of(graph.nodes, needs_it)) {
    graph = apply_rule(graph, [&](const Node& node, const Tensors& operands, const TensorType&) {
      if (!needs_it(node)) return Tensors{};
      return info(node.op).family == Family::call
                 ? inlined(node.attributes.graph("body").data(), operands)
                 : decompose(node.op, operands, node.attributes);
    });
  }
  return graph;
}

// The carries as they came, and empty sequences.
Tensors scan_of_nothing(const GraphData& graph, const Node& node, Tensors operands) {
  operands.resize(node.attributes.integer("carries"));
  for (size_t i = operands.size(); i < node.results.size(); ++i) {
    const TensorType& type = graph.types[node.results[i]];
    operands.push_back(zeros(type.shape, type.dtype));
  }
  return operands;
}

Tensor checked_indices(const Node& node, const Tensors& operands) {
  const int64_t size = operands[0].shape()[node.attributes.integer("axis")];
  return record(Op::check_index, {operands[1]}, {{"size", size}});
}

Tensor lower_scatter_add(const Node& node, const Tensors& operands) {
  if (operands[2].type().num_elements() == 0) return operands[0];
  const DType dtype = operands[0].dtype();
  const DType wide = dtype == u8 ? i32 : accumulator_type(dtype);
  return converted(record(Op::scatter_add,
                          {converted(operands[0], wide), checked_indices(node, operands),
                           converted(operands[2], wide)},
                          node.attributes),
                   dtype);
}

Tensor concat_as_tree(Tensors parts, int64_t axis) {
  while (parts.size() > kMaxConcatParts) {
    Tensors groups;
    for (size_t first = 0; first < parts.size(); first += kMaxConcatParts) {
      const size_t last = std::min(first + kMaxConcatParts, parts.size());
      groups.push_back(concat({parts.begin() + first, parts.begin() + last}, axis));
    }
    parts = std::move(groups);
  }
  return concat(parts, axis);
}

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
std::optional<Tensor> split_reduction(const Node& node, const Tensor& operand) {
  Ints axes = node.attributes.ints("axes");
  std::ranges::sort(axes);
  if (axes.empty() || operand.type().num_elements() == 0) return std::nullopt;
  int64_t parts = reduction_parts(operand.shape(), axes);
  if (parts < 4) return std::nullopt;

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
  return converted(record(node.op, {partial}, {{"axes", head(axes, cut + 1)}}), operand.dtype());
}

}  // namespace

GraphData replace_nodes(const GraphData& graph, const Replacement& replacement) {
  Trace trace(Trace::Kind::root);
  Replayer values(graph, add_inputs_of(graph));
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const Rewriting in_place_of = values.rewriting(id);
    const Tensors results = replacement(node, values);
    values.bind(id, results.empty()
                        ? trace.append(node.op, values.tensors_of(node.operands), node.attributes)
                        : results);
    for (const ValueId result : node.results) {
      if (values[result].type() != graph.types[result]) {
        fail_internal("lowering ", info(node.op).name, " changed its type.");
      }
    }
  }
  return trace.finish(values.outputs(), names_of(graph.outputs));
}

GraphData lower(GraphData graph, const PlanOptions& options) {
  for (Node& node : graph.nodes) node.provenance.made_by = info(node.op).name;
  const auto simplify = [&] { graph = simplify_for_execution(std::move(graph), options.relaxed); };

  graph = expanded(lower_collectives(std::move(graph), options), options);
  simplify();
  graph = fold_small_constants(std::move(graph));

  graph = apply_rule(graph, [&](const Node& node, const Tensors& operands, const TensorType& type) {
    if (info(node.op).family == Family::contraction &&
        (operands[0].type().num_elements() == 0 || operands[1].type().num_elements() == 0)) {
      return Tensors{zeros(type.shape, type.dtype)};
    }
    return is_convolution(node.op) ? as_results(lower_convolution(node, operands, type, options))
                                   : Tensors{};
  });
  if (options.relaxed) graph = factor_per_sample_sums(std::move(graph), options);
  if (options.relaxed && options.optimizations.sparse_sums) {
    graph = without_added_zeros(std::move(graph));
  }
  if (options.deterministic && options.for_cuda) {
    graph = expanded(replace_nodes(graph, ordered_scatter), options);
  }
  if (options.for_cuda && options.optimizations.aligned_products) {
    graph = with_aligned_products(graph);
  }
  if (options.optimizations.direct_products) graph = write_products_directly(graph, options);
  graph = apply_rule(graph, [&](const Node& node, const Tensors& operands, const TensorType& type) {
    switch (node.op) {
      case Op::dot_general:
        return as_results(lower_dot_general(node, operands, type, options));
      case Op::linear:
        return Tensors{lower_linear(node, operands, type, options)};
      case Op::gather:
        return Tensors{
            record(Op::gather, {operands[0], checked_indices(node, operands)}, node.attributes)};
      case Op::scatter_add:
        return Tensors{lower_scatter_add(node, operands)};
      case Op::attention:
      case Op::attention_backward:
        return lower_attention(node, operands);
      case Op::scan:
        return node.attributes.integer("length") == 0 ? scan_of_nothing(graph, node, operands)
                                                      : Tensors{};
      case Op::concat:
        return Tensors{concat_as_tree(operands, node.attributes.integer("axis"))};
      default:
        return Tensors{};
    }
  });
  graph = without_refused_matmuls(split_long_products(graph, options), options);
  graph = apply_rule(graph, [](const Node& node, const Tensors& operands, const TensorType&) {
    const bool reduces = info(node.op).family == Family::reduction;
    return reduces ? as_results(split_reduction(node, operands[0])) : Tensors{};
  });
  simplify();
  return graph;
}

}  // namespace plait::internal
