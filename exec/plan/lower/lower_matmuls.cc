// Chooses how each matrix multiplication is computed, and which take in their bias.
#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/exec/plan/lower/tiled_matmuls.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// Whether a generated kernel, which can fuse with its neighbours, beats a library call.
bool prefers_generated(DType dtype, int64_t batch, int64_t m, int64_t n, int64_t k,
                       const Target& target) {
  if (!is_float(dtype) || k <= 2 || m * n == 1) return true;
  return target.is_gpu() && k <= 256 && batch * m * n <= (int64_t{1} << 17) / k;
}

// The operands of a product as [B, M, K] and [B, K, N].
struct Stacks {
  Stacks(const MatmulAxes& axes, const Tensors& operands)
      : lhs(as_stack(operands[0], axes.lhs.batch, axes.lhs.free, axes.lhs.contracted)),
        rhs(as_stack(operands[1], axes.rhs.batch, axes.rhs.contracted, axes.rhs.free)) {}

  bool is_for_library(const PlanOptions& options) const {
    return !prefers_generated(lhs.dtype(), lhs.size(0), lhs.size(1), rhs.size(2), lhs.size(2),
                              options.target);
  }

  // `dtype` is the operands' type or their accumulator's.
  Tensor multiplied(DType dtype, const PlanOptions& options) const {
    return (is_for_library(options) ? batched_matmul : matmul_as_sum)(lhs, rhs, dtype);
  }

  Tensor lhs;
  Tensor rhs;
};

// Whether cuBLASLt can add `bias` to each `row` of a matmul's result, before it rounds.
bool can_absorb(const TensorType& lhs, const TensorType& rhs, const Shape& row, const Shape& bias,
                const PlanOptions& options) {
  return options.optimizations.product_bias && product(bias) == product(row) &&
         broadcast_shapes(bias, row) == bias &&
         options.can_call(describe_matmul(lhs, rhs, /*adds_bias=*/true));
}

Tensor with_absorbed_bias(const Tensor& lhs, const Tensor& rhs, const Tensor& bias,
                          const Shape& shape) {
  return reshape(record(Op::linear, {lhs, rhs, reshape(bias, {rhs.size(2)})}, batched_axes()),
                 shape);
}

// Where a rule has widened two factors of one half type, tensor cores can take them as they were.
GraphData without_widened_factors(GraphData graph) {
  const DefUse links(graph);
  const auto halves_of = [&](const Node& node) {
    ValueIds halves;
    for (const ValueId factor : node.operands) {
      const Node* cast = links.producer(factor, Op::cast);
      if (node.op == Op::dot_general && cast != nullptr && links.type(factor).dtype == f32 &&
          cast->attributes.text("reason") == kRuleCast &&
          is_half(links.type(cast->operands[0]).dtype)) {
        halves.push_back(cast->operands[0]);
      }
    }
    return halves.size() == 2 && links.type(halves[0]).dtype == links.type(halves[1]).dtype
               ? halves
               : ValueIds();
  };
  if (std::ranges::all_of(graph.nodes, [&](const Node& node) { return halves_of(node).empty(); }))
    return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    const ValueIds halves = halves_of(node);
    return halves.empty() ? Tensors{}
                          : Trace::current().append(node.op, values.tensors_of(halves),
                                                    node.attributes.with("accumulator", true));
  });
}

// A linear is of halves. Others are a matmul and an addition from the start.
Tensor lowered(const Node& node, const Tensors& operands, const TensorType& result,
               const PlanOptions& options) {
  const Types factors = {operands[0].type(), operands[1].type()};
  const MatmulAxes axes(node.attributes, factors);
  const Stacks stacks(axes, operands);
  if (node.op != Op::linear) return reshape(stacks.multiplied(result.dtype, options), result.shape);
  const Shape shape = infer_types(Op::dot_general, factors, node.attributes)[0].shape;
  const Tensor& bias = operands[2];
  if (product(result.shape) == product(shape) && stacks.is_for_library(options) &&
      can_absorb(stacks.lhs.type(), stacks.rhs.type(), picked(shape, axes.result.free),
                 bias.shape(), options)) {
    return with_absorbed_bias(stacks.lhs, stacks.rhs, bias, result.shape);
  }
  // Relaxed numerics keep this rounding too, or the backward pass would read twice the bytes.
  const Tensor unrounded = reshape(stacks.multiplied(f32, options), shape);
  return Trace::current().cast_if_needed(unrounded + converted(bias, f32), result.dtype, kUserCast);
}

// The addition of a row that is all that becomes of a matmul's result.
const Node* bias_addition_after(const Node& matmul, const DefUse& links,
                                const PlanOptions& options) {
  ValueId value = matmul.results[0];
  const Node* reader = links.sole_reader(value);
  for (; reader != nullptr && reader->op == Op::reshape; reader = links.sole_reader(value)) {
    value = reader->results[0];
  }
  if (reader == nullptr || reader->op != Op::add || reader->operands[0] != value) return nullptr;
  const TensorType& sum = links.type(reader->results[0]);
  const TensorType& rhs = links.type(matmul.operands[1]);
  const Shape row = {rhs.shape[2]};
  return sum == links.type(value) && sum.dtype == rhs.dtype && sum.rank() > 0 &&
                 tail(sum.shape, 1) == row &&
                 can_absorb(links.type(matmul.operands[0]), rhs, row,
                            links.type(reader->operands[1]).shape, options)
             ? reader
             : nullptr;
}

}  // namespace

GraphData lower_matmuls(GraphData graph, const PlanOptions& options) {
  if (options.target.is_gpu()) graph = without_widened_factors(std::move(graph));
  return replace_ops(std::move(graph), {Op::dot_general, Op::linear},
                     [&](const Node& node, const Tensors& operands, const TensorType& result) {
                       return Tensors{lowered(node, operands, result, options)};
                     });
}

const Invariant kBatchedMatmuls = {
    "A dot_general or linear is [B, M, K] times [B, K, N], of floats.", [](const Draft& draft) {
      check_nodes(draft.graph, [&](const Node& node) {
        if (!is_matmul(node.op)) return true;
        const Types types = draft.graph.types_of(node.operands);
        const MatmulAxes axes(node.attributes, types);
        return is_float(types[0].dtype) && axes.lhs.free == Ints{1} && axes.rhs.free == Ints{2} &&
               axes.lhs.batch == Ints{0} && axes.rhs.batch == Ints{0} && types[0].rank() == 3;
      });
    }};

GraphData absorb_biases(GraphData graph, const PlanOptions& options) {
  const DefUse links(graph);
  const std::vector<bool> is_tiled = find_tiled_matmuls(graph, options);
  std::map<const Node*, const Node*> matmul_before;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::dot_general || is_tiled[node.results[0]]) continue;
    if (const Node* add = bias_addition_after(node, links, options)) matmul_before[add] = &node;
  }
  if (matmul_before.empty()) return graph;
  return without_dead_nodes(replace_nodes(graph, [&](const Node& add, const Replayer& values) {
    if (!matmul_before.contains(&add)) return Tensors{};
    const Node& matmul = *matmul_before.at(&add);
    const Rewriting in_place_of(matmul);
    const Tensors x = values.tensors_of({matmul.operands[0], matmul.operands[1], add.operands[1]});
    return Tensors{with_absorbed_bias(x[0], x[1], x[2], graph.types[add.results[0]].shape)};
  }));
}

}  // namespace plait::internal
