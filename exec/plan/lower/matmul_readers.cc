#include "plait/exec/plan/lower/matmul_readers.h"

#include <algorithm>

#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/tiled_matmuls.h"

namespace plait::internal {
namespace {

// The position of each element of the node's result, given that of an operand's.
std::optional<Index> position_after(const Node& node, const Shape& operand, const Shape& result,
                                    const Index& position) {
  if (info(node.op).family == Family::elementwise && operand == result) return position;
  const Indices variables = axis_variables(result);
  Indices source(operand.size());
  if (node.op == Op::reshape) {
    source = unflatten_index(flatten_index(variables, result), operand);
  } else if (node.op == Op::transpose) {
    const Ints& permutation = node.attributes.ints("permutation");
    for (size_t axis = 0; axis < result.size(); ++axis) source[permutation[axis]] = variables[axis];
  } else {
    return std::nullopt;
  }
  Index moved = position.substitute(source);
  return is_dense(moved, result) ? std::optional(std::move(moved)) : std::nullopt;
}

}  // namespace

std::vector<std::optional<MatmulReader>> find_matmul_readers(const GraphData& graph,
                                                             const PlanOptions& options) {
  std::vector<std::optional<MatmulReader>> readers(graph.types.size());
  const std::vector<bool> is_tiled = find_tiled_matmuls(graph, options);
  std::vector<int> waits_for(graph.types.size());  // as a count of such nodes
  int count = 0;
  std::vector<bool> has_reduced_rows(graph.types.size());
  for (const Node& node : graph.nodes) {
    int latest =
        is_library_call(node.op) || info(node.op).family == Family::reduction ? ++count : 0;
    for (const ValueId operand : node.operands) latest = std::max(latest, waits_for[operand]);
    for (const ValueId result : node.results) waits_for[result] = latest;

    const ValueId result = node.results[0];
    const Shape& shape = graph.types[result].shape;
    if (is_matmul(node.op) && !is_tiled[result] && may_take_an_epilogue(graph, node, options)) {
      readers[result] = {result, row_major_layout(shape)};
    }
    for (const ValueId operand : node.operands) {
      const std::optional<MatmulReader>& source = readers[operand];
      if (source && info(node.op).family == Family::reduction) {
        const Ints& axes = node.attributes.ints("axes");
        if (std::ranges::any_of(axes, [&](int64_t axis) {
              return smallest_step(source->position, static_cast<int>(axis)) == 1;
            })) {
          has_reduced_rows[source->result] = true;
        }
      }
      if (!source || waits_for[operand] != latest || readers[result]) continue;
      if (auto position =
              position_after(node, graph.types[operand].shape, shape, source->position)) {
        readers[result] = {source->result, *std::move(position)};
      }
    }
  }
  for (std::optional<MatmulReader>& reader : readers) {
    if (reader && has_reduced_rows[reader->result]) reader.reset();
  }
  return readers;
}

}  // namespace plait::internal
