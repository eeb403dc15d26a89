#include "plait/rewrite/decompose/lapack.h"

#include <limits>

#include "plait/graph/core/element.h"
#include "plait/graph/linalg_form.h"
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

Tensor converted(const Tensor& x, DType dtype) {
  return Trace::current().cast_if_needed(x, dtype, kRuleCast);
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

// A routine may square elements. This is 1 unless that could overflow or underflow.
Tensor unit_for(const Tensor& largest) {
  constexpr double kSafe = 1e6;
  const Tensor is_tiny = logical_and(largest > 0, largest < 1 / kSafe);
  return stop_gradient(where(logical_or(largest > kSafe, is_tiny), largest, 1));
}

// Iterations need not end on a matrix that is not finite, so zeros stand in for it.
struct FiniteMatrices {
  explicit FiniteMatrices(const Tensor& given)
      : largest(amax(abs(given), {-2, -1})),
        are_finite(is_finite(largest)),
        unit(unit_for(largest)),
        a(where(per_matrix(are_finite), given / per_matrix(unit), 0)) {}

  Tensor values(const Tensor& found) const {
    return where(unsqueeze(are_finite, -1), found * unsqueeze(unit, -1), kNan);
  }

  Tensor largest;
  Tensor are_finite;
  Tensor unit;
  Tensor a;
};

Tensor unless_failed(const Tensor& values, const Tensor& vectors) {
  return where(unsqueeze(is_nan(slice(values, -1, 0, 1)), -1), kNan, vectors);
}

// A routine may go on past a NaN.
Tensors defined_cholesky(const Tensor& a, const Body& routine) {
  const Tensors found = routine({a});
  const Tensor info = where(found[1] != 0, found[1], first_true(!(diagonal_of(found[0]) > 0)));
  return {where(per_matrix(info) == 0, tril(found[0]), kNan), info};
}

Tensors defined_eigh(const Tensor& a, const Body& routine) {
  const FiniteMatrices finite(mirrored(a));
  const Tensors found = routine({finite.a});
  const Tensor values = finite.values(found[0]);
  return {values, unless_failed(values, found[1] * leading_signs(found[1]))};
}

Tensors defined_svd(const Tensor& a, const Body& routine) {
  const FiniteMatrices finite(a);
  const bool is_wide = a.size(-2) < a.size(-1);
  const Tensors found = routine({is_wide ? transposed(finite.a) : finite.a});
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

Tensors with_defined_results(Op op, const Tensors& operands, const Body& routine) {
  switch (op) {
    case Op::cholesky:
      return defined_cholesky(operands[0], routine);
    case Op::qr: {
      const Tensor units = unit_for(amax(abs(operands[0]), -2, true));
      const Tensors found = routine({operands[0] / units});
      return {found[0], triu(found[1] * units)};
    }
    case Op::eigh:
      return defined_eigh(operands[0], routine);
    case Op::svd:
      return defined_svd(operands[0], routine);
    default:
      return routine(operands);
  }
}

}  // namespace

Tensors in_working_type(Op op, Tensors operands, const Types& results, const Body& routine) {
  Tensors found;
  if (operands.back().type().num_elements() == 0) {
    for (const TensorType& type : results) found.push_back(trivial_result(op, type));
    return found;
  }
  for (Tensor& x : operands) x = is_half(x.dtype()) ? converted(x, f32) : x;
  found = routine(operands);
  for (size_t i = 0; i < found.size(); ++i) found[i] = converted(found[i], results[i].dtype);
  return found;
}

Tensors around_lapack_call(Op op, const Tensors& operands, const Types& results,
                           const Body& routine) {
  return in_working_type(op, operands, results,
                         [&](const Tensors& x) { return with_defined_results(op, x, routine); });
}

}  // namespace plait::internal
