// The rules of graph/linalg_ops.def. Forward mode is their transpose. cholesky and eigh are
// functions of a symmetric matrix, so their gradients are symmetric, whichever triangle they read.
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/linalg_parts.h"

namespace plait::internal {
namespace {

// b a^-T, for an upper triangular a.
Tensor over_transposed_upper(const Tensor& b, const Tensor& a) {
  return transposed(solve_upper(a, transposed(b)));
}

Tensor skew(const Tensor& a) { return a - transposed(a); }

// Element (i, j) is values[j] - values[i], but 1 on the diagonal.
Tensor gaps(const Tensor& values) {
  return where(on_diagonal(values.size(-1), values.size(-1)), 1,
               unsqueeze(values, -2) - unsqueeze(values, -1));
}

void add_to(Cotangent& total, const Tensor& term) { total = total ? *total + term : term; }

Tensor or_zeros(Site s, size_t result) {
  return s.cotangents[result] ? *s.cotangents[result] : zeros_like(s.results[result]);
}

Tensor cholesky_cotangent(Site s) {
  const Tensor upper = transposed(s.y);
  const Tensor middle = 0.5 * mirrored(times(upper, s.g));
  return transposed(solve_upper(upper, transposed(solve_upper(upper, middle))));
}

Cotangents triangular_solve_cotangents(Site s) {
  const bool lower = s.node.attributes.flag("lower");
  const Tensor of_b =
      record(Op::triangular_solve, {transposed(s.a), s.g}, s.node.attributes.with("lower", !lower));
  if (!s.needed[0]) return {std::nullopt, of_b};
  const Tensor of_a = -times(of_b, transposed(s.y));
  const int64_t skipped = s.node.attributes.flag("unit_diagonal") ? 1 : 0;
  return {lower ? tril(of_a, -skipped) : triu(of_a, skipped), of_b};
}

// What lies beyond the leading square is a triangular solve with one of that square's factors. With
// named sizes, either side may be the longer.
Tensor lu_cotangent(Site s) {
  const int64_t k = least_side(s.a);
  const auto square = [&](const Tensor& x) { return slice(slice(x, -2, 0, k), -1, 0, k); };
  const Tensor factors = square(s.y);
  const Tensor turned = transposed(factors);
  Tensor g = square(s.g);
  Cotangent right;
  Cotangent below;
  if (s.a.size(-1) != k) {
    const auto part = [&](const Tensor& x) { return slice(slice(x, -2, 0, k), -1, k); };
    right = solve_upper(turned, part(s.g), true);
    g = g - tril(times(*right, transposed(part(s.y))), -1);
  }
  if (s.a.size(-2) != k) {
    const auto part = [&](const Tensor& x) { return slice(slice(x, -1, 0, k), -2, k); };
    below = over_transposed_upper(part(s.g), factors);
    g = g - triu(times(transposed(part(s.y)), *below));
    if (right) below = concat({*below, zeros_like(slice(slice(s.g, -1, k), -2, k))}, -1);
  }
  const Tensor middle = tril(times(transposed(lower_factor(factors)), g), -1) +
                        triu(times(g, transposed(upper_factor(factors))));
  const Tensor leading = over_transposed_upper(solve_upper(turned, middle, true), factors);
  const Tensor top = right ? concat({leading, *right}, -1) : leading;
  return unpivoted(below ? concat({top, *below}, -2) : top, s.results[1]);
}

// The columns of a wide matrix beyond its leading square give R by a product with Q'.
Tensor qr_cotangent(Site s) {
  const int64_t k = least_side(s.a);
  const Tensor& q = s.results[0];
  if (q.size(-1) != k) {
    Trace::current().fail_here("a full Q of a tall matrix is not unique, so it has no derivative.");
  }
  Tensor r = s.results[1];
  Tensor of_q = or_zeros(s, 0);
  Tensor of_r = or_zeros(s, 1);
  Cotangent beyond;
  if (s.a.size(-1) != k) {
    beyond = times(q, slice(of_r, -1, k));
    of_q = of_q + times(slice(s.a, -1, k), transposed(slice(of_r, -1, k)));
    r = slice(r, -1, 0, k);
    of_r = slice(of_r, -1, 0, k);
  }
  const Tensor middle = mirrored(times(r, transposed(of_r)) - times(transposed(of_q), q));
  const Tensor leading = over_transposed_upper(of_q + times(q, middle), r);
  return beyond ? concat({leading, *beyond}, -1) : leading;
}

// Only the vectors' part divides by gaps, so the values have a derivative where some are equal.
Tensor eigh_cotangent(Site s) {
  const Tensor& v = s.results[1];
  Cotangent left;
  if (s.cotangents[0]) left = v * unsqueeze(*s.cotangents[0], -2);
  if (s.cotangents[1]) {
    add_to(left, times(v, 0.5 * skew(times(transposed(v), *s.cotangents[1])) / gaps(s.results[0])));
  }
  return times(left.value(), transposed(v));
}

// The further vectors of a full U or V count as constants, as in PyTorch.
Tensor svd_cotangent(Site s) {
  const int64_t k = least_side(s.a);
  const Tensor u = slice(s.results[0], -1, 0, k);
  const Tensor v = transposed(slice(s.results[2], -2, 0, k));
  const Tensor values = unsqueeze(s.results[1], -2);
  // The cotangent of A, or for the right vectors of A', but for a last factor of the other vectors.
  const auto through = [&](const Tensor& vectors, const Tensor& g) {
    const Tensor along = times(transposed(vectors), g);
    const Tensor sums = where(on_diagonal(k, k), 1, values + transposed(values));
    const Tensor turn = times(vectors, skew(along) / gaps(s.results[1]) * (values / sums));
    return vectors.size(-2) == k ? turn : turn + (g - times(vectors, along)) / values;
  };
  Cotangent left;
  if (s.cotangents[0]) left = through(u, slice(*s.cotangents[0], -1, 0, k));
  if (s.cotangents[1]) add_to(left, u * unsqueeze(*s.cotangents[1], -2));
  Cotangent total;
  if (left) total = times(*left, transposed(v));
  if (s.cotangents[2]) {
    add_to(total, times(u, transposed(through(v, transposed(slice(*s.cotangents[2], -2, 0, k))))));
  }
  return total.value();
}

Cotangents solve_cotangents(Site s) {
  const bool transposes = s.node.attributes.flag("transposed");
  const Tensor of_b = solve_general(s.a, s.g, !transposes);
  if (!s.needed[0]) return {std::nullopt, of_b};
  return {-(transposes ? times(s.y, transposed(of_b)) : times(of_b, transposed(s.y))), of_b};
}

Tensor cofactors_cotangent(Site s) {
  const Tensor along = per_matrix(sum(s.g * s.y, {-2, -1}));
  return solve_general(s.a, along * identity_like(s.a) - times(transposed(s.g), s.y), true);
}

// At constant rank (Golub and Pereyra, 1973). Every square matrix here has the shorter side.
Tensor pinv_cotangent(Site s) {
  const auto of_tall = [](const Tensor& a, const Tensor& p, const Tensor& g) {
    const Tensor turned = transposed(p);
    const Tensor columns = times(transposed(g), times(p, turned));
    const Tensor rows = times(p, transposed(g));
    return columns - times(a, times(p, columns)) +
           times(turned, rows - times(rows, times(p, a)) - transposed(rows));
  };
  if (!surely_less(s.a.size(-2), s.a.size(-1))) return of_tall(s.a, s.y, s.g);
  return transposed(of_tall(transposed(s.a), transposed(s.y), transposed(s.g)));
}

Cotangent nothing(Site /*s*/) { return std::nullopt; }

}  // namespace

VjpTable linalg_vjp_rules() {
  return {
      {Op::cholesky, partials(cholesky_cotangent)},
      {Op::triangular_solve, triangular_solve_cotangents},
      {Op::lu, partials(lu_cotangent)},
      {Op::qr, partials(qr_cotangent)},
      {Op::eigh, partials(eigh_cotangent)},
      {Op::svd, partials(svd_cotangent)},
      {Op::solve, solve_cotangents},
      {Op::det, partials([](Site s) { return per_matrix(s.g) * record(Op::cofactors, {s.a}); })},
      {Op::log_abs_det, partials([](Site s) {
         return per_matrix(s.g) * solve_general(s.a, identity_like(s.a), true);
       })},
      {Op::cofactors, partials(cofactors_cotangent)},
      {Op::pinv, partials(pinv_cotangent, nothing, nothing)},
  };
}

}  // namespace plait::internal
