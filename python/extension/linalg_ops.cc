// Linear algebra. Structs of results become tuples.
#include <nanobind/stl/tuple.h>

#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops/linalg.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Pair = std::pair<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;
using Tolerance = const std::optional<Tensor>&;

template <class Two>
Pair pair_of(const Two& found) {
  const auto& [first, second] = found;
  return {first, second};
}

template <class Three>
Triple triple_of(const Three& found) {
  const auto& [first, second, third] = found;
  return {first, second, third};
}

template <auto kFunction>
Pair as_pair(const Tensor& a) {
  return pair_of(kFunction(a));
}

template <Tensor (*Function)(const TensorArg&, const linalg::RankOptions&)>
void bind_with_tolerances(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& a, Tolerance absolute, Tolerance relative) {
        return Function(a, {absolute, relative});
      },
      "a"_a, "absolute"_a = nb::none(), "relative"_a = nb::none());
}

}  // namespace

void bind_linalg_ops(nb::module_& ops) {
  const OpBinder def(ops);
  def("cholesky", linalg::cholesky, "a"_a);
  def("cholesky_ex", as_pair<linalg::cholesky_ex>, "a"_a);
  def("cholesky_solve", linalg::cholesky_solve, "factor"_a, "b"_a);
  def(
      "triangular_solve",
      +[](const Tensor& a, const Tensor& b, bool lower, bool unit_diagonal) {
        return linalg::triangular_solve(a, b, {.lower = lower, .unit_diagonal = unit_diagonal});
      },
      "a"_a, "b"_a, "lower"_a = true, "unit_diagonal"_a = false);
  def("solve", linalg::solve, "a"_a, "b"_a);
  def(
      "solve_ex", +[](const Tensor& a, const Tensor& b) { return pair_of(linalg::solve_ex(a, b)); },
      "a"_a, "b"_a);
  def("inv", linalg::inv, "a"_a);
  def("inv_ex", as_pair<linalg::inv_ex>, "a"_a);
  def("lu_factor", +[](const Tensor& a) { return triple_of(linalg::lu_factor(a)); }, "a"_a);
  def(
      "lu_unpack",
      +[](const Tensor& factors, const Tensor& pivots) {
        return triple_of(linalg::lu_unpack(factors, pivots));
      },
      "factors"_a, "pivots"_a);
  def("lu_solve", linalg::lu_solve, "factors"_a, "pivots"_a, "b"_a, "transposed"_a = false);
  def("det", linalg::det, "a"_a);
  def("slogdet", as_pair<linalg::slogdet>, "a"_a);
  def(
      "qr", +[](const Tensor& a, bool full) { return pair_of(linalg::qr(a, full)); }, "a"_a,
      "full"_a = false);
  def("householder_product", linalg::householder_product, "reflectors"_a, "tau"_a);
  def("eigh", as_pair<linalg::eigh>, "a"_a);
  def(
      "svd", +[](const Tensor& a, bool full) { return triple_of(linalg::svd(a, full)); }, "a"_a,
      "full"_a = false);
  bind_with_tolerances<linalg::matrix_rank>(def, "matrix_rank");
  bind_with_tolerances<linalg::pinv>(def, "pinv");
  def(
      "lstsq",
      +[](const Tensor& a, const Tensor& b, Tolerance absolute, Tolerance relative) {
        return linalg::lstsq(a, b, {absolute, relative});
      },
      "a"_a, "b"_a, "absolute"_a = nb::none(), "relative"_a = nb::none());
  def("matrix_power", linalg::matrix_power, "a"_a, "power"_a);
  def("matrix_exp", linalg::matrix_exp, "a"_a);
}

}  // namespace plait::python
