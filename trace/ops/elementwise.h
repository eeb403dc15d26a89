// Elementwise ops. Operands broadcast as in NumPy and promote as docs/types.md says.
#pragma once

#include "plait/trace/tensor.h"

namespace plait {

// One function for each line of graph/elementwise.def: `exp(x)`, `maximum(a, b)` and so on.
#define PLAIT_UNARY(name, ...) Tensor name(const TensorArg& x);
#define PLAIT_BINARY(name, ...) Tensor name(const Operand& a, const Operand& b);
#include "plait/graph/elementwise.def"

// Floats become integers by rounding towards zero and saturating, with NaN as 0. Integers wrap.
// The cast is recorded even where it changes nothing, so that it still holds after autocast.
Tensor cast(const TensorArg& x, DType dtype);

Tensor where(const TensorArg& condition, const Operand& if_true, const Operand& if_false);

// At a bound the gradient goes to `x`.
Tensor clamp(const TensorArg& x, const Operand& low, const Operand& high);

inline Tensor operator-(const TensorArg& x) { return negate(x); }
inline Tensor operator!(const TensorArg& x) { return logical_not(x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Tensor operator==(const Operand& a, const Operand& b) { return equal(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return not_equal(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }

// These rebind the variable. Other tensors that held its old value keep that.
inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = add({a, b.location()}, b); }
inline Tensor& operator-=(Tensor& a, const Operand& b) {
  return a = subtract({a, b.location()}, b);
}
inline Tensor& operator*=(Tensor& a, const Operand& b) {
  return a = multiply({a, b.location()}, b);
}
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = divide({a, b.location()}, b); }

}  // namespace plait
