// Linear algebra on the last two axes. The axes before them are a batch, and broadcast. Halves are
// computed in f32. A right-hand side `b` is a matrix, or a vector if it has just one axis.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/tensor.h"

namespace plait::linalg {

// What the `_ex` functions give in place of failing. `info` has an i32 for each matrix: 0, or else
// the position, counted from 1, of the first pivot that is not positive (cholesky) or is zero.
struct ResultAndInfo {
  Tensor result;
  Tensor info;
};

// The lower triangular L with L L' = a. It reads the lower triangle, and its gradient is symmetric.
// A matrix that is not positive definite is an error of the run, or gives NaNs with `_ex`.
Tensor cholesky(const TensorArg& a);
ResultAndInfo cholesky_ex(const TensorArg& a);
// The x with L L' x = b.
Tensor cholesky_solve(const TensorArg& l, const Tensor& b);

struct TriangleOptions {
  bool lower = true;
  bool unit_diagonal = false;  // Then the diagonal is not read.
};

// The x with a x = b, from one triangle of `a`. A zero on the diagonal gives infinities or NaNs.
Tensor triangular_solve(const TensorArg& a, const Tensor& b, const TriangleOptions& options = {});

// The x with a x = b, and the inverse. A matrix with a pivot of exactly 0 is an error of the run.
Tensor solve(const TensorArg& a, const Tensor& b);
ResultAndInfo solve_ex(const TensorArg& a, const Tensor& b);
Tensor inv(const TensorArg& a);
ResultAndInfo inv_ex(const TensorArg& a);

// As LAPACK's getrf gives them. A singular matrix is no error.
struct LuFactors {
  Tensor factors;  // L below the diagonal, and U from it on
  Tensor pivots;   // i32, counted from 1
  Tensor info;
};

struct Plu {
  Tensor p;
  Tensor l;
  Tensor u;
};

LuFactors lu_factor(const TensorArg& a);
// a = p l u.
Plu lu_unpack(const TensorArg& factors, const Tensor& pivots);
// The x with a x = b, or if `transposed` with a' x = b.
Tensor lu_solve(const TensorArg& factors, const Tensor& pivots, const Tensor& b,
                bool transposed = false);

struct SignAndLog {
  Tensor sign;
  Tensor log_abs;
};

// At a singular matrix det is 0 and has a gradient, but no finite second derivative. slogdet is 0
// and minus infinity there.
Tensor det(const TensorArg& a);
SignAndLog slogdet(const TensorArg& a);

struct Qr {
  Tensor q;
  Tensor r;
};

// For a [m, n] with k = min(m, n): q [m, k] and r [k, n], with LAPACK's signs. If `full`, they are
// [m, m] and [m, n], and with m > n they have no derivative.
Qr qr(const TensorArg& a, bool full = false);
// The first n columns of the product of the reflections I - tau[i] v v', where v is column i of
// `reflectors` [m, n] below the diagonal, and 1 on it.
Tensor householder_product(const TensorArg& reflectors, const Tensor& tau);

struct Eigh {
  Tensor values;   // rising
  Tensor vectors;  // as columns
};

// Of a symmetric matrix. It reads the lower triangle, and its gradient is symmetric. In each
// vector, the first element of at least 0.9 times the largest magnitude is positive. Vectors that
// are not used are not computed, and have no derivative where values are equal. A matrix that is
// not finite gives NaNs.
Eigh eigh(const TensorArg& a);

struct Svd {
  Tensor u;
  Tensor values;  // falling
  Tensor vt;
};

// u [m, k], values [k] and vt [k, n]. If `full`, u and vt are square, and their further vectors
// count as constants. What eigh says of its vectors holds for u.
Svd svd(const TensorArg& a, bool full = false);

// Singular values count as 0 up to `absolute`, or up to `relative` times the largest. Each is a
// float that broadcasts to the batch. If neither is given, `relative` is max(m, n) epsilons.
struct RankOptions {
  std::optional<Tensor> absolute = std::nullopt;
  std::optional<Tensor> relative = std::nullopt;
};

Tensor matrix_rank(const TensorArg& a, const RankOptions& options = {});  // i64
Tensor pinv(const TensorArg& a, const RankOptions& options = {});
// The shortest x of those that minimise |a x - b|.
Tensor lstsq(const TensorArg& a, const Tensor& b, const RankOptions& options = {});

// A negative power is one of the inverse.
Tensor matrix_power(const TensorArg& a, int64_t power);
// A 1-norm above 5.6e6 is an error of the run.
Tensor matrix_exp(const TensorArg& a);

}  // namespace plait::linalg
