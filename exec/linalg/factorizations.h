// Factorisations of one matrix in f64, by Eigen. No side is 0.
#pragma once

#include <cstdint>
#include <vector>

namespace plait::internal {

// Dense, and stored column by column.
struct HostMatrix {
  HostMatrix(int64_t row_count, int64_t column_count)
      : rows(row_count), columns(column_count), elements(rows * columns) {}

  double& operator()(int64_t row, int64_t column) { return elements[row + column * rows]; }

  int64_t rows;
  int64_t columns;
  std::vector<double> elements;
};

// Overwrites the lower triangle. Returns the order of the first minor that is not positive, or 0.
int32_t factor_cholesky(HostMatrix& a);

// Overwrites `b`.
void solve_triangle(const HostMatrix& a, bool lower, bool unit_diagonal, HostMatrix& b);

// As getrf.
void factor_lu(HostMatrix& a, int32_t* pivots);

// The results have their sizes already, here and below.
void factor_qr(const HostMatrix& a, HostMatrix& q, HostMatrix& r);

// These two take finite matrices, and return whether they converged. The values are a column.
// Without a place for the vectors, they are not computed.
bool factor_symmetric(const HostMatrix& a, HostMatrix& values, HostMatrix* vectors);
// `a` is not wider than tall.
bool factor_singular(const HostMatrix& a, HostMatrix& values, HostMatrix* u, HostMatrix* v);

}  // namespace plait::internal
