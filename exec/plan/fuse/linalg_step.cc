// The layouts of a LinalgCall's arguments.
#include <algorithm>

#include "plait/exec/linalg/host_linalg.h"
#include "plait/exec/plan/fuse/steps.h"

namespace plait::internal {
namespace {

using Kind = LinalgCall::Kind;

Index matrix_layout(const Shape& shape, bool row_major) {
  Ints order = range(std::ssize(shape));
  if (!row_major) std::swap(order.back(), order[order.size() - 2]);
  return dense_layout(shape, order);
}

bool is_read(const GraphData& graph, ValueId value) {
  const auto reads = [&](const Node& node) { return std::ranges::count(node.operands, value) > 0; };
  return std::ranges::any_of(graph.nodes, reads) ||
         std::ranges::count(graph.outputs, value, &NamedValue::value) > 0;
}

}  // namespace

Step linalg_step(const Node& node, Storage& storage, const Target& target) {
  const GraphData& graph = storage.values().graph();
  LinalgCall call = describe_linalg(node.op, node.attributes, graph.types_of(node.operands));
  if (call.kind == Kind::eigh) call.needs_vectors = is_read(graph, node.results[1]);
  if (call.kind == Kind::svd) {
    call.needs_vectors = is_read(graph, node.results[0]) || is_read(graph, node.results[2]);
  }
  const auto is_matrix = [&](ValueId value) {
    return call.kind != Kind::pivot_order &&
           graph.types[value].rank() == graph.types[node.operands[0]].rank();
  };
  Step step;
  // cuSOLVER takes only columns. cuBLAS and the host take rows too.
  const bool takes_rows = !target.is_gpu() || call.kind == Kind::triangular_solve;
  for (const ValueId operand : node.operands) {
    if (!is_matrix(operand)) {
      step.arguments.push_back({storage.require_row_major(operand)});
      continue;
    }
    const Index by_rows = matrix_layout(graph.types[operand].shape, true);
    const Index by_columns = matrix_layout(graph.types[operand].shape, false);
    const StoredValue at = storage.require(operand, by_columns, [&](const StoredValue& place) {
      return place.layout == by_columns || (takes_rows && place.layout == by_rows);
    });
    call.row_major[step.arguments.size()] = at.layout != by_columns;
    step.arguments.push_back({at.buffer});
  }
  for (const ValueId result : node.results) {
    // A solution overwrites a copy of the right-hand side. The batched SVD gives V, and not V'.
    const bool by_rows =
        !is_matrix(result) || (call.kind == Kind::triangular_solve && call.row_major[1]) ||
        (call.kind == Kind::svd && result == node.results[2] && call.is_batched_on_cuda());
    call.row_major[step.arguments.size()] = by_rows;
    step.arguments.push_back(
        storage.written(result, matrix_layout(graph.types[result].shape, by_rows)));
  }
  step.work = call;
  return step;
}

}  // namespace plait::internal
