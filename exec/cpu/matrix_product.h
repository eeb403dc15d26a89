// One product of matrices on one thread. This is all that Plait uses of Eigen.
#pragma once

#include <cstdint>

namespace plait::internal {

// `lines` runs of `length` adjacent elements, `stride` apart: the rows, or else the columns.
template <class T>
struct MatrixView {
  const T* data;
  int64_t lines;
  int64_t length;
  int64_t stride;
  bool row_major;

  int64_t rows() const { return row_major ? lines : length; }
  int64_t columns() const { return row_major ? length : lines; }
};

// Writes lhs times rhs to a row-major matrix whose rows are `stride` apart. For float and double.
template <class T>
void multiply_matrices(const MatrixView<T>& lhs, const MatrixView<T>& rhs, T* result,
                       int64_t stride);

}  // namespace plait::internal
