// Complex numbers. A graph has only real tensors, so a complex one is a pair, and a tree like any
// other. The gradient by such a pair is the one that PyTorch gives for a complex leaf.
#pragma once

#include <source_location>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {

// Calls find these functions by their arguments. Beside those for a Tensor they would make overload
// sets, which cannot be passed to a transform.
namespace complex_math {

// The parts have one type.
template <class T = Tensor>
struct Complex {
  T real, imag;
  PLAIT_TREE(real, imag);
};

// A parameter type, as TensorArg is.
class ComplexArg : public Complex<> {
 public:
  ComplexArg(Complex<> z, std::source_location location = std::source_location::current())
      : Complex<>(std::move(z)), location_(location) {}

  std::source_location location() const { return location_; }

 private:
  std::source_location location_;
};

// Operands broadcast and promote as real ones do.
Complex<> operator-(const ComplexArg& z);
Complex<> operator+(const ComplexArg& a, const Complex<>& b);
Complex<> operator-(const ComplexArg& a, const Complex<>& b);
Complex<> operator*(const ComplexArg& a, const Complex<>& b);
Complex<> operator/(const ComplexArg& a, const Complex<>& b);
Complex<> operator+(const ComplexArg& a, const Operand& b);
Complex<> operator-(const ComplexArg& a, const Operand& b);
Complex<> operator*(const ComplexArg& a, const Operand& b);
Complex<> operator/(const ComplexArg& a, const Operand& b);
Complex<> operator+(const Operand& a, const ComplexArg& b);
Complex<> operator-(const Operand& a, const ComplexArg& b);
Complex<> operator*(const Operand& a, const ComplexArg& b);
Complex<> operator/(const Operand& a, const ComplexArg& b);

Complex<> conj(const ComplexArg& z);
// At 0, the derivatives of these two are 0.
Tensor abs(const ComplexArg& z);
Tensor angle(const ComplexArg& z);
Complex<> exp(const ComplexArg& z);
// The principal values. On the negative real axis, the sign of the imaginary zero picks the side.
Complex<> log(const ComplexArg& z);
Complex<> sqrt(const ComplexArg& z);

Complex<> matmul(const ComplexArg& a, const Complex<>& b);
Complex<> einsum(std::string_view equation, const ComplexArg& a, const Complex<>& b);

// [...] to [..., 2], as NumPy and PyTorch lay complex numbers out.
Tensor view_as_real(const ComplexArg& z);

}  // namespace complex_math

using complex_math::angle;
using complex_math::Complex;
using complex_math::ComplexArg;
using complex_math::conj;
using complex_math::view_as_real;

Complex<> view_as_complex(const TensorArg& pairs);
// The parts broadcast and promote, and integers become f32.
Complex<> make_complex(const TensorArg& real, const Operand& imag = 0);
Complex<> polar(const Operand& magnitude, const TensorArg& phase);

namespace internal {

// The real part, with the caller's line. Throws if the parts differ in type.
TensorArg checked_part(const ComplexArg& z);

}  // namespace internal
}  // namespace plait
