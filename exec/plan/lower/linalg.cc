// Brings the primitives of linear algebra to what a LinalgCall does. On CUDA the ops that remain
// mean only what LAPACK's routines do, and kernels around them make the rest of their definitions.
#include <limits>

#include "plait/exec/linalg/linalg_call.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/linalg_parts.h"

namespace plait::internal {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Of a matrix without elements. Only bases and orders have any, and those are the identity.
Tensor trivial_result(Op op, const TensorType& type) {
  if (op == Op::pivot_order) return broadcast_to(iota(type.shape.back(), i32), type.shape);
  const Tensor none = zeros(type.shape, type.dtype);
  return op == Op::cholesky || type.num_elements() == 0 ? none : identity_like(none);
}

Tensors appended(const Node& node, const Tensors& operands) {
  return Trace::current().append(node.op, operands, node.attributes);
}

// [..., 1, columns].
Tensor leading_signs(const Tensor& vectors) {
  const Tensor magnitudes = abs(vectors);
  const Tensor leads = magnitudes >= kLeadingShare * amax(magnitudes, -2, true);
  // The lowest bit carries the sign.
  const Tensor codes = 2 * unsqueeze(iota(vectors.size(-2)), 1) + converted(vectors < 0, i64);
  const Tensor first = amin(where(leads, codes, 2 * vectors.size(-2)), -2, true);
  return converted(1 - 2 * (first & 1), vectors.dtype());
}

// Iterations need not end on a matrix that is not finite, so zeros stand in for it.
struct FiniteMatrices {
  explicit FiniteMatrices(const Tensor& given)
      : are_finite(all(is_finite(given), {-2, -1})), a(where(per_matrix(are_finite), given, 0)) {}

  Tensor values(const Tensor& found) const { return where(unsqueeze(are_finite, -1), found, kNan); }

  Tensor are_finite;
  Tensor a;
};

Tensor unless_failed(const Tensor& values, const Tensor& vectors) {
  return where(unsqueeze(is_nan(slice(values, -1, 0, 1)), -1), kNan, vectors);
}

// cuSOLVER may go on past a NaN.
Tensors cuda_cholesky(const Node& node, const Tensor& a) {
  const Tensors found = appended(node, {a});
  const Tensor info = where(found[1] != 0, found[1], first_true(!(diagonal_of(found[0]) > 0)));
  return {where(per_matrix(info) == 0, tril(found[0]), kNan), info};
}

Tensors cuda_eigh(const Node& node, const Tensor& a) {
  const FiniteMatrices finite(mirrored(a));
  const Tensors found = appended(node, {finite.a});
  const Tensor values = finite.values(found[0]);
  return {values, unless_failed(values, found[1] * leading_signs(found[1]))};
}

// cuSOLVER takes no wide matrix.
Tensors cuda_svd(const Node& node, const Tensor& a) {
  const FiniteMatrices finite(a);
  const bool is_wide = a.size(-2) < a.size(-1);
  const Tensors found = appended(node, {is_wide ? transposed(finite.a) : finite.a});
  const Tensor u = is_wide ? transposed(found[2]) : found[0];
  const Tensor v = is_wide ? found[0] : transposed(found[2]);
  const Tensor values = finite.values(found[1]);
  const Tensor signs = leading_signs(slice(u, -1, 0, values.size(-1)));
  const auto turned = [&](const Tensor& vectors) {
    std::vector<std::pair<int64_t, int64_t>> widths(signs.rank());
    widths.back().second = vectors.size(-1) - signs.size(-1);
    return unless_failed(values, vectors * pad(signs, widths, 1));
  };
  return {turned(u), values, transposed(turned(v))};
}

Tensors on_cuda(const Node& node, const Tensors& operands) {
  switch (node.op) {
    case Op::cholesky:
      return cuda_cholesky(node, operands[0]);
    case Op::qr: {
      const Tensors found = appended(node, operands);
      return {found[0], triu(found[1])};
    }
    case Op::eigh:
      return cuda_eigh(node, operands[0]);
    case Op::svd:
      return cuda_svd(node, operands[0]);
    default:
      return appended(node, operands);
  }
}

}  // namespace

GraphData lower_linalg(GraphData graph, const PlanOptions& options) {
  const auto matches = [](const Node& node) { return info(node.op).family == Family::linalg; };
  if (std::ranges::none_of(graph.nodes, matches)) return graph;
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    Tensors results;
    if (!matches(node)) return results;
    const Types types = graph.types_of(node.results);
    if (graph.types[node.operands.back()].num_elements() == 0) {
      for (const TensorType& type : types) results.push_back(trivial_result(node.op, type));
      return results;
    }
    Tensors operands = values.tensors_of(node.operands);
    for (Tensor& x : operands) x = is_half(x.dtype()) ? converted(x, f32) : x;
    results = options.target.is_gpu() ? on_cuda(node, operands) : appended(node, operands);
    for (size_t i = 0; i < results.size(); ++i) results[i] = converted(results[i], types[i].dtype);
    return results;
  });
}

}  // namespace plait::internal
