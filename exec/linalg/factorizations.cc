// Every instance of one of Eigen's templates takes seconds to compile, so these share few types.
#include "plait/exec/linalg/factorizations.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <algorithm>
#include <cmath>

namespace plait::internal {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using View = Eigen::Map<MatrixXd>;

View view(const HostMatrix& a) {
  return {const_cast<double*>(a.elements.data()), a.rows, a.columns};  // NOLINT: one type for all
}

// Overwrites what `b` shows.
void solve_lower(const View& a, const View& b) { a.triangularView<Eigen::Lower>().solveInPlace(b); }

// Eigen squares a column's elements, so it gets them near 1. A power of two changes no digit.
double scale_of(const View& a) {
  const double largest = a.cwiseAbs().maxCoeff();
  if (!std::isfinite(largest) || largest == 0) return 1;
  return std::ldexp(1.0, std::clamp(std::ilogb(largest), -1000, 1000));
}

// Returns R, of as many rows as `q` has columns. `q` comes as the identity.
MatrixXd householder(const MatrixXd& a, MatrixXd& q) {
  const Eigen::HouseholderQR<MatrixXd> qr(a);
  qr.householderQ().applyThisOnTheLeft(q);
  return qr.matrixQR().topRows(q.cols()).triangularView<Eigen::Upper>();
}

}  // namespace

// The class LLT does not say which minor failed, and takes a NaN for positive.
int32_t factor_cholesky(HostMatrix& a) {
  View l = view(a);
  const Index failed = Eigen::internal::llt_inplace<double, Eigen::Lower>::blocked(l);
  for (Index i = 0; i < (failed < 0 ? a.rows : failed); ++i) {
    if (!(l(i, i) > 0)) return static_cast<int32_t>(i + 1);
  }
  return static_cast<int32_t>(failed + 1);
}

void solve_triangle(const HostMatrix& a, bool lower, bool unit_diagonal, HostMatrix& b) {
  // The upper triangle becomes a lower one if both axes are reversed, and a unit diagonal can be
  // written out.
  MatrixXd triangle = lower ? MatrixXd(view(a)) : MatrixXd(view(a).reverse());
  if (unit_diagonal) triangle.diagonal().setOnes();
  const auto reverse_rows = [&] {
    for (auto column = b.elements.begin(); column != b.elements.end(); column += b.rows) {
      std::reverse(column, column + b.rows);
    }
  };
  if (!lower) reverse_rows();
  solve_lower({triangle.data(), a.rows, a.columns}, view(b));
  if (!lower) reverse_rows();
}

// The class PartialPivLU takes only square matrices, and does not give the exchanges of rows.
void factor_lu(HostMatrix& a, int32_t* pivots) {
  const Index least = std::min(a.rows, a.columns);
  View left(a.elements.data(), a.rows, least);
  Eigen::Transpositions<Eigen::Dynamic, Eigen::Dynamic, int> exchanges(least);
  int count = 0;
  Eigen::internal::partial_lu_inplace(left, exchanges, count);
  for (Index i = 0; i < least; ++i) pivots[i] = exchanges[i] + 1;
  if (a.columns == least) return;
  View right(&a(0, least), a.rows, a.columns - least);
  for (Index i = 0; i < least; ++i) right.row(i).swap(right.row(exchanges[i]));
  MatrixXd unit = left;
  unit.diagonal().setOnes();
  solve_lower({unit.data(), least, least}, right);
}

void factor_qr(const HostMatrix& a, HostMatrix& q, HostMatrix& r) {
  const double scale = scale_of(view(a));
  MatrixXd basis = MatrixXd::Identity(q.rows, q.columns);
  view(r) = householder(view(a) / scale, basis) * scale;
  view(q) = basis;
}

bool factor_symmetric(const HostMatrix& a, HostMatrix& values, HostMatrix* vectors) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(
      view(a), vectors != nullptr ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  std::copy_n(solver.eigenvalues().data(), a.rows, values.elements.data());
  if (vectors != nullptr) view(*vectors) = solver.eigenvectors();
  return solver.info() == Eigen::Success;
}

// Jacobi's method is accurate but slow. The eigenvectors W of A'A are neither, and make the R of
// A W = Q R so nearly diagonal that Jacobi's method has little left to do.
bool factor_singular(const HostMatrix& a, HostMatrix& values, HostMatrix* u, HostMatrix* v) {
  const Index n = a.columns;
  const double scale = scale_of(view(a));
  const auto product = [](const MatrixXd& x, const MatrixXd& y) -> MatrixXd { return x * y; };
  const MatrixXd scaled = view(a) / scale;
  HostMatrix gram(n, n);
  HostMatrix rotation(n, n);
  view(gram) = -product(scaled.transpose(), scaled);  // so that the largest come first
  if (!factor_symmetric(gram, values, &rotation)) view(rotation).setIdentity();
  MatrixXd q = MatrixXd::Identity(a.rows, u != nullptr ? u->columns : n);
  const MatrixXd r = householder(product(scaled, view(rotation)), q).topRows(n);
  const Eigen::JacobiSVD<MatrixXd, Eigen::NoQRPreconditioner> svd(
      r, u != nullptr ? Eigen::ComputeFullU | Eigen::ComputeFullV : 0);
  for (Index i = 0; i < n; ++i) values(i, 0) = svd.singularValues()[i] * scale;
  if (u != nullptr) {
    q.leftCols(n) = product(q.leftCols(n), svd.matrixU());
    view(*u) = q;
    view(*v) = product(view(rotation), svd.matrixV());
  }
  return svd.info() == Eigen::Success;
}

}  // namespace plait::internal
