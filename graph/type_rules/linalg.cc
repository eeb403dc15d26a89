// Type rules of graph/linalg_ops.def.
#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

struct Matrices {
  explicit Matrices(const TensorType& type) : dtype(type.dtype) {
    if (type.rank() < 2)
      fail("it takes matrices, on the last two axes, not ", to_string(type), ".");
    batch = head(type.shape, type.rank() - 2);
    rows = type.shape[type.rank() - 2];
    columns = type.shape.back();
  }

  int64_t least() const { return min(Dim(rows), Dim(columns)); }
  TensorType each(const Shape& shape) const { return {dtype, joined(batch, shape)}; }

  DType dtype;
  Shape batch;
  int64_t rows = 0;
  int64_t columns = 0;
};

Matrices square(const TensorType& type) {
  Matrices a(type);
  if (a.rows != a.columns) fail("the matrices must be square, unlike ", to_string(type), ".");
  return a;
}

Types solution_type(const Types& operands) {
  const Matrices a = square(operands[0]);
  const Matrices b(operands[1]);
  if (a.batch != b.batch || a.rows != b.rows) {
    fail("operands are ", to_string(operands[0]), " and ", to_string(operands[1]),
         ", which must agree in all axes but the last.");
  }
  return {operands[1]};
}

}  // namespace

Types cholesky_type(const Types& operands, const Attributes& /*attributes*/) {
  return {operands[0], {i32, square(operands[0]).batch}};
}

Types triangular_solve_type(const Types& operands, const Attributes& attributes) {
  attributes.flag("lower");  // fails if there is none
  attributes.flag("unit_diagonal");
  return solution_type(operands);
}

Types lu_type(const Types& operands, const Attributes& /*attributes*/) {
  const Matrices a(operands[0]);
  return {operands[0], {i32, joined(a.batch, {a.least()})}};
}

Types pivot_order_type(const Types& operands, const Attributes& attributes) {
  const TensorType& pivots = operands[0];
  const int64_t size = attributes.integer("size");
  if (pivots.dtype != i32 || pivots.rank() == 0 || size < 0 ||
      surely_less(size, pivots.shape.back())) {
    fail("the pivots are ", to_string(pivots), ", but must be i32, with a last axis of at most ",
         to_string(Dim(size)), ".");
  }
  return {{i32, joined(head(pivots.shape, pivots.rank() - 1), {size})}};
}

Types qr_type(const Types& operands, const Attributes& attributes) {
  const Matrices a(operands[0]);
  const int64_t inner = attributes.flag("full") ? a.rows : a.least();
  return {a.each({a.rows, inner}), a.each({inner, a.columns})};
}

Types eigh_type(const Types& operands, const Attributes& /*attributes*/) {
  const Matrices a = square(operands[0]);
  return {a.each({a.rows}), operands[0]};
}

Types svd_type(const Types& operands, const Attributes& attributes) {
  const Matrices a(operands[0]);
  const bool full = attributes.flag("full");
  return {a.each({a.rows, full ? a.rows : a.least()}), a.each({a.least()}),
          a.each({full ? a.columns : a.least(), a.columns})};
}

Types solve_type(const Types& operands, const Attributes& attributes) {
  attributes.flag("transposed");  // fails if there is none
  return solution_type(operands);
}

Types det_type(const Types& operands, const Attributes& /*attributes*/) {
  return {square(operands[0]).each({})};
}

Types square_type(const Types& operands, const Attributes& /*attributes*/) {
  square(operands[0]);
  return operands;
}

Types pinv_type(const Types& operands, const Attributes& /*attributes*/) {
  const Matrices a(operands[0]);
  if (operands[1].shape != a.batch || operands[2].shape != a.batch) {
    fail("the tolerances are ", to_string(operands[1]), " and ", to_string(operands[2]),
         ", but must have the batch's shape ", bracketed(a.batch), ".");
  }
  return {a.each({a.columns, a.rows})};
}

}  // namespace plait::internal
