#include "plait/exec/cpu/matrix_product.h"

#include <Eigen/Core>

namespace plait::internal {

template <class T>
void multiply_matrices(const MatrixView<T>& lhs, const MatrixView<T>& rhs, T* result,
                       int64_t stride) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  using Operand = Eigen::Map<const Matrix, Eigen::Unaligned, Stride>;
  const Operand a(lhs.data, lhs.lines, lhs.length, Stride(lhs.stride));
  const Operand b(rhs.data, rhs.lines, rhs.length, Stride(rhs.stride));
  Eigen::Map<Matrix, Eigen::Unaligned, Stride> c(result, lhs.rows(), rhs.columns(), Stride(stride));
  // Plain assignment would also instantiate Eigen's code for tiny products, which compiles slowly.
  const auto multiply = [&]<class A, class B>(const A& left, const B& right) {
    c.setZero();
    Eigen::internal::generic_product_impl<A, B>::scaleAndAddTo(c, left, right, T(1));
  };
  if (lhs.row_major && rhs.row_major) {
    multiply(a, b);
  } else if (lhs.row_major) {
    multiply(a, b.transpose());
  } else if (rhs.row_major) {
    multiply(a.transpose(), b);
  } else {
    multiply(a.transpose(), b.transpose());
  }
}

template void multiply_matrices(const MatrixView<float>&, const MatrixView<float>&, float*,
                                int64_t);
template void multiply_matrices(const MatrixView<double>&, const MatrixView<double>&, double*,
                                int64_t);

}  // namespace plait::internal
