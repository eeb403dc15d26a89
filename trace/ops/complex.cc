#include "plait/trace/ops/complex.h"

#include "plait/trace/ops/create.h"
#include "plait/trace/ops/einsum.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/matmul.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {

using internal::Call;
using internal::checked_part;

namespace {

// Each statement records one chain of ops, or a list in braces, so that their order is fixed.
template <class Product>
Complex<> bilinear(const Complex<>& a, const Complex<>& b, const Product& times) {
  const Tensor reals = times(a.real, b.real);
  const Tensor real = reals - times(a.imag, b.imag);
  const Tensor mixed = times(a.real, b.imag);
  return {real, mixed + times(a.imag, b.real)};
}

// The parts of one number, after an op that has changed the shape or type of only the first.
Complex<> with_imag(const Tensor& real, const Tensor& imag) {
  return {real, broadcast_to(internal::Trace::current().cast_if_needed(imag, real.dtype(),
                                                                       internal::kRuleCast),
                             real.shape())};
}

}  // namespace

TensorArg internal::checked_part(const ComplexArg& z) {
  const TensorArg real(z.real, z.location());
  const Call call("Complex", real);
  // Autocast may have lowered just one of them.
  if (call.type_of(z.imag).shape != real.shape() || !is_float(real.dtype()) ||
      !is_float(z.imag.dtype())) {
    call.fail("the parts are ", to_string(real.type()), " and ", to_string(z.imag.type()),
              ", but must be floats of one shape. Use make_complex.");
  }
  return real;
}

Complex<> make_complex(const TensorArg& real, const Operand& imag) {
  const Call call("make_complex", real);
  internal::Trace& trace = internal::Trace::current();
  const TensorType other = imag.number() ? real.type() : call.type_of(imag.tensor());
  const std::optional<Shape> shape = internal::broadcast_shapes(real.shape(), other.shape);
  if (!shape) {
    call.fail("the parts are ", to_string(real.type()), " and ", to_string(other),
              ", which do not broadcast.");
  }
  const DType common = promote_types(real.dtype(), other.dtype);
  const DType dtype = is_float(common) ? common : f32;
  const Tensor first = broadcast_to(trace.cast_if_needed(real, dtype, internal::kRuleCast), *shape);
  return with_imag(first, imag.number() ? full({}, *imag.number(), dtype) : imag.tensor());
}

Complex<> view_as_complex(const TensorArg& pairs) {
  const Call call("view_as_complex", pairs);
  if (pairs.rank() == 0 || pairs.shape().back() != 2 || !is_float(pairs.dtype())) {
    call.fail("the operand must be floats with a last axis of 2, not ", to_string(pairs.type()),
              ".");
  }
  return {select(pairs, -1, 0), select(pairs, -1, 1)};
}

Complex<> polar(const Operand& magnitude, const TensorArg& phase) {
  const Call call("polar", phase);
  return {magnitude * cos(phase), magnitude * sin(phase)};
}

namespace complex_math {

Complex<> operator-(const ComplexArg& z) {
  const Call call("negate", checked_part(z));
  return {-z.real, -z.imag};
}

Complex<> operator+(const ComplexArg& a, const Complex<>& b) {
  const Call call("add", checked_part(a));
  checked_part(b);
  return {a.real + b.real, a.imag + b.imag};
}

Complex<> operator-(const ComplexArg& a, const Complex<>& b) {
  const Call call("subtract", checked_part(a));
  checked_part(b);
  return {a.real - b.real, a.imag - b.imag};
}

Complex<> operator*(const ComplexArg& a, const Complex<>& b) {
  const Call call("multiply", checked_part(a));
  checked_part(b);
  return bilinear(a, b, [](const Tensor& x, const Tensor& y) { return x * y; });
}

// The divisor is scaled first, since its square may overflow. The quotient does not depend on that
// scale, and so neither does any derivative.
Complex<> operator/(const ComplexArg& a, const Complex<>& b) {
  const Call call("divide", checked_part(a));
  const Tensor width = plait::abs(checked_part(b));
  const Tensor scale = stop_gradient(maximum(width, plait::abs(b.imag)));
  const Tensor is_zero = scale == 0;
  const Tensor divisor = where(is_zero, 1, scale);
  const Complex<> unit = {where(is_zero, 1, b.real / divisor), b.imag / divisor};
  const Tensor real_square = unit.real * unit.real;
  const Tensor square = real_square + unit.imag * unit.imag;
  return a * conj(unit) / square / scale;
}

Complex<> operator+(const ComplexArg& a, const Operand& b) {
  const Call call("add", checked_part(a));
  return with_imag(a.real + b, a.imag);
}

Complex<> operator-(const ComplexArg& a, const Operand& b) {
  const Call call("subtract", checked_part(a));
  return with_imag(a.real - b, a.imag);
}

Complex<> operator*(const ComplexArg& a, const Operand& b) {
  const Call call("multiply", checked_part(a));
  return {a.real * b, a.imag * b};
}

Complex<> operator/(const ComplexArg& a, const Operand& b) {
  const Call call("divide", checked_part(a));
  return {a.real / b, a.imag / b};
}

Complex<> operator+(const Operand& a, const ComplexArg& b) { return b + a; }

Complex<> operator-(const Operand& a, const ComplexArg& b) {
  const Call call("subtract", checked_part(b));
  const Tensor real = a - b.real;
  return with_imag(real, -b.imag);
}

Complex<> operator*(const Operand& a, const ComplexArg& b) { return b * a; }

Complex<> operator/(const Operand& a, const ComplexArg& b) {
  const Call call("divide", checked_part(b));
  return make_complex(a.number() ? full({}, *a.number(), b.real.dtype()) : a.tensor()) / b;
}

Complex<> conj(const ComplexArg& z) {
  const Call call("conj", checked_part(z));
  return {z.real, -z.imag};
}

Tensor abs(const ComplexArg& z) {
  const Call call("abs", checked_part(z));
  return hypot(z.real, z.imag);
}

Tensor angle(const ComplexArg& z) {
  const Call call("angle", checked_part(z));
  return atan2(z.imag, z.real);
}

Complex<> exp(const ComplexArg& z) {
  const Call call("exp", checked_part(z));
  return polar(plait::exp(z.real), z.imag);
}

Complex<> log(const ComplexArg& z) {
  const Call call("log", checked_part(z));
  return {plait::log(abs(z)), angle(z)};
}

// The larger part comes from a sum that does not cancel, and the smaller from their product. The
// selects keep the slopes on the axes, where that of `abs` would be 0.
Complex<> sqrt(const ComplexArg& z) {
  const Call call("sqrt", checked_part(z));
  const Tensor is_left = z.real < 0;
  const Tensor is_below = 1 / stop_gradient(z.imag) < 0;
  const Tensor half_width = where(is_left, -z.real, z.real) / 2;
  const Tensor larger = plait::sqrt(half_width + abs(z) / 2);
  const Tensor smaller = z.imag / where(larger == 0, 1, larger) / 2;
  return {where(is_left, where(is_below, -smaller, smaller), larger),
          where(is_left, where(is_below, -larger, larger), smaller)};
}

Complex<> matmul(const ComplexArg& a, const Complex<>& b) {
  const Call call("matmul", checked_part(a));
  checked_part(b);
  return bilinear(a, b, [](const Tensor& x, const Tensor& y) { return plait::matmul(x, y); });
}

Complex<> einsum(std::string_view equation, const ComplexArg& a, const Complex<>& b) {
  const Call call("einsum", checked_part(a));
  checked_part(b);
  return bilinear(
      a, b, [&](const Tensor& x, const Tensor& y) { return plait::einsum(equation, {x, y}); });
}

Tensor view_as_real(const ComplexArg& z) {
  const Call call("view_as_real", checked_part(z));
  return stack({z.real, z.imag}, -1);
}

}  // namespace complex_math
}  // namespace plait
