// Linear algebra. The matrices are made from the inputs so that they are well conditioned, and so
// that no small change swaps two pivots or two values.
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/linalg.h"

namespace plait::test {
namespace {

using namespace linalg;  // NOLINT(google-build-using-namespace)

Tensor turned(const Tensor& a) { return swap_axes(a, -1, -2); }

// a / 4, plus 2, 3, 4, ... on the diagonal.
Tensor dominant(const Tensor& a) {
  const Tensor rows = unsqueeze(iota(a.dim(-2)), 1);
  return where(rows == iota(a.dim(-1)), a / 4 + (2 + rows), a / 4);
}

Tensor symmetric(const Tensor& a) { return dominant((a + turned(a)) / 2); }

// Its largest elements are off the diagonal.
Tensor shuffled(const Tensor& a) { return flip(dominant(a), -2); }

// Only one triangle is read.
Tensor with_nonsense_above(const Tensor& a) { return a + stop_gradient(triu(ones_like(a) * 9, 1)); }

Tensors all_of(const ResultAndInfo& found) { return {found.result, found.info}; }
Tensors all_of(const LuFactors& found) { return {found.factors, found.pivots, found.info}; }
Tensors all_of(const Plu& found) { return {found.p, found.l, found.u}; }
Tensors all_of(const SignAndLog& found) { return {found.sign, found.log_abs}; }
Tensors all_of(const Qr& found) { return {found.q, found.r}; }
Tensors all_of(const Eigh& found) { return {found.values, found.vectors}; }
Tensors all_of(const Svd& found) { return {found.u, found.values, found.vt}; }

#define PLAIT_ALL(...) [=](const Tensors& x) { return all_of(__VA_ARGS__); }

Tensors by_lu(const Tensors& x) {
  const LuFactors lu = lu_factor(shuffled(x[0]));
  return {lu_solve(lu.factors, lu.pivots, x[1]), lu_solve(lu.factors, lu.pivots, x[1], true)};
}

Tensors unpacked(const Tensors& x) {
  const LuFactors lu = lu_factor(shuffled(x[0]));
  return all_of(lu_unpack(lu.factors, lu.pivots));
}

Tensors of_nothing(const Tensors& x) {
  return {cholesky(dominant(x[0])), det(x[0]),        solve(x[0], x[1]), qr(x[1]).r,
          svd(x[1]).values,         eigh(x[0]).values};
}

}  // namespace

Samples linalg_samples() {
  return {
      {"cholesky", {{{3, 3}}}, PLAIT_RESULTS(cholesky(with_nonsense_above(symmetric(x[0]))))},
      {"cholesky_ex", {{{2, 2, 2}}}, PLAIT_ALL(cholesky_ex(symmetric(x[0])))},
      {"cholesky_solve", {{{3, 3}}, {{3}}}, PLAIT_RESULTS(cholesky_solve(dominant(x[0]), x[1]))},
      {"triangular_solve",
       {{{2, 3, 3}}, {{2, 3, 2}}},
       PLAIT_RESULTS(triangular_solve(dominant(x[0]), x[1]))},
      {"triangular_solve_shared",
       {{{3, 3}}, {{2, 3, 2}}},
       PLAIT_RESULTS(triangular_solve(x[0], x[1], {.lower = false, .unit_diagonal = true}))},
      {"lu_factor_wide", {{{2, 4}}}, PLAIT_ALL(lu_factor(shuffled(x[0])))},
      {"lu_unpack_tall", {{{4, 3}}}, unpacked},
      {"lu_solve", {{{2, 3, 3}}, {{3, 2}}}, by_lu},
      {"solve", {{{3, 3}}, {{3, 2}}}, PLAIT_RESULTS(solve(shuffled(x[0]), x[1]))},
      {"inv", {{{2, 3, 3}}}, PLAIT_RESULTS(inv(shuffled(x[0])))},
      {"det", {{{2, 3, 3}}}, PLAIT_RESULTS(det(shuffled(x[0])))},
      {"slogdet", {{{3, 3}}}, PLAIT_ALL(slogdet(shuffled(x[0])))},
      {"qr_tall", {{{2, 4, 2}}}, PLAIT_ALL(qr(dominant(x[0])))},
      {"qr_wide", {{{2, 3}}}, PLAIT_ALL(qr(dominant(x[0]), true))},
      {"householder_product", {{{4, 3}}, {{2}}}, PLAIT_RESULTS(householder_product(x[0], x[1]))},
      {"eigh", {{{2, 3, 3}}}, PLAIT_ALL(eigh(with_nonsense_above(symmetric(x[0]))))},
      {"svd_tall", {{{2, 4, 2}}}, PLAIT_ALL(svd(dominant(x[0])))},
      {"svd_wide", {{{2, 3}}}, PLAIT_ALL(svd(dominant(x[0])))},
      {"spectra",
       {{{3, 3}}},
       PLAIT_RESULTS(eigh(symmetric(x[0])).values, svd(shuffled(x[0])).values)},
      {"pinv", {{{2, 3}}}, PLAIT_RESULTS(pinv(dominant(x[0])), matrix_rank(dominant(x[0])))},
      {"lstsq", {{{4, 2}}, {{4}}}, PLAIT_RESULTS(lstsq(dominant(x[0]), x[1]))},
      {"matrix_power", {{{2, 2}}}, PLAIT_RESULTS(matrix_power(dominant(x[0]), -3))},
      {"matrix_exp", {{{2, 2}}}, PLAIT_RESULTS(matrix_exp(x[0]))},
      {"linalg_of_nothing", {{{2, 0, 0}}, {{2, 0, 3}}}, of_nothing},
  };
}

}  // namespace plait::test
