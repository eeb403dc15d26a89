// What the functions of linear algebra share with its decompositions and rules. Nothing here checks
// values.
#pragma once

#include "plait/trace/trace.h"

namespace plait::internal {

// The transposes.
Tensor transposed(const Tensor& a);
// a b, for equal batch axes, whatever their sizes are.
Tensor times(const Tensor& a, const Tensor& b);
Shape batch_of(const Tensor& a);
// The number of diagonal elements.
int64_t least_side(const Tensor& a);

// Bools [rows, columns] that are true on the diagonal.
Tensor on_diagonal(int64_t rows, int64_t columns);
// Ones on the diagonal, in the type and shape of `a`.
Tensor identity_like(const Tensor& a);
Tensor diagonal_of(const Tensor& a);
// The symmetric matrix that has the lower triangle of `a`.
Tensor mirrored(const Tensor& a);
// A value for each matrix, so that it broadcasts with them.
Tensor per_matrix(const Tensor& values);

// Records triangular_solve or solve. The batch axes of `a` may be fewer than those of `b`, or of
// size 1: right-hand sides that share a matrix become its columns.
Tensor record_solve(Op op, const Tensor& a, const Tensor& b, const Attributes& attributes);
Tensor solve_lower(const Tensor& a, const Tensor& b, bool unit_diagonal = false);
Tensor solve_upper(const Tensor& a, const Tensor& b, bool unit_diagonal = false);
Tensor solve_general(const Tensor& a, const Tensor& b, bool transposes = false);
// The same, from the results of the op `lu`.
Tensor solve_factored(const Tensor& factors, const Tensor& pivots, const Tensor& b,
                      bool transposes);

Tensors record_lu(const Tensor& a);
// The unit lower [m, k] and the upper [k, n] factor.
Tensor lower_factor(const Tensor& factors);
Tensor upper_factor(const Tensor& factors);
// The rows of `x` in the order that the pivots give them, and back from that.
Tensor pivoted(const Tensor& x, const Tensor& pivots);
Tensor unpivoted(const Tensor& x, const Tensor& pivots);
// The determinant of the pivots' permutation.
Tensor sign_of_pivots(const Tensor& pivots, DType dtype);

// For bools [..., n], the i32 position of the first true one, counted from 1, or else 0.
Tensor first_true(const Tensor& flags);
// Which of the falling singular values are above both tolerances.
Tensor is_significant(const Tensor& values, const Tensor& absolute, const Tensor& relative);
// That of the type in which the matrices are factorised.
double working_epsilon(DType dtype);

}  // namespace plait::internal
