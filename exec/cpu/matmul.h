// One product of matrices on one thread.
#pragma once

#include <cstdint>

#include "plait/exec/cpu/instruction_set.h"

namespace plait::internal {

// One of the strides is 1.
template <class T>
struct MatrixView {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  MatrixView transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  MatrixView block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {&(*this)(row, column), height, width, row_stride, column_stride};
  }
};

// For float and double. `result` is row-major, and no size is 0. It is fastest for results of up to
// a few hundred columns. If `adds`, the product is added to `result`.
template <class T>
void multiply_matrices(const MatrixView<const T>& lhs, const MatrixView<const T>& rhs,
                       const MatrixView<T>& result, InstructionSet instructions, bool adds = false);

}  // namespace plait::internal
