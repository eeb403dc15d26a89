// Checks and small computations that several converters share.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "plait/graph/core/shape.h"
#include "plait/interop/onnx/converters.h"
#include "plait/trace/ops.h"

namespace plait::internal::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A cast, if the type differs.
Tensor as(const Tensor& x, DType dtype);
// Half types as f32, for a formula of several steps that is to round once.
Tensor wide(const Tensor& x);
// The one element of `x`.
Tensor as_scalar(const Tensor& x);
// `vector` as a tensor of `rank` axes that varies along `axis`.
Tensor along(const Tensor& vector, int64_t axis, int64_t rank);
Tensor constant_of(const Ints& values);  // which may be named sizes
Tensor constant_of(const Reals& values, DType dtype);

// ONNX has no promotion.
void check_one_type(const Tensors& operands);
void check_rank(const Tensor& x, int64_t least, int64_t most = kMaxRank);
void check_has_shape(const Tensor& x, const Shape& shape, const std::string& what);
void check_broadcasts_to(const Tensor& x, const Shape& shape, const std::string& what);
// Also keeps the numbers so small that a product of two cannot overflow.
Ints checked_list(Ints values, const std::string& what, int64_t count, int64_t least);
int64_t checked_number(int64_t value, const std::string& what, int64_t least);
// The same, but a named size passes.
Ints checked_sizes(Ints values, const std::string& what, int64_t count, int64_t least);

// Counted from the start. No axis may be named twice.
int64_t axis_in(int64_t axis, int64_t rank);
Ints axes_in(const Ints& axes, int64_t rank);

// Indices into `size` elements as i64, where negative ones counted from the end.
Tensor from_start(const Operation& op, const Tensor& indices, Dim size);

// Widens the last axes by `low` and `high`. A negative width removes elements.
Tensor pad_or_crop(const Tensor& x, const Ints& low, const Ints& high, Scalar value = 0);

// `x`, or an error of the run if it has an integer 0.
Tensor checked_divisor(const Operation& op, const Tensor& x);

// Rounds towards zero.
Tensor divide_integers(const Tensor& a, const Operand& b);

// As log_softmax, but a result near 0 keeps its relative precision, as ONNX requires.
Tensor precise_log_softmax(const TensorArg& x, int64_t axis);

// Whether `addend` may be a mask, such as 0 and -1e9. Autocast casts a bias to the half type, where
// a mask would become infinite or swamp what it is added to.
bool may_be_mask(const Operation& op, const Value& addend);

// x [..., in] times a matrix, whose axis `inner` has the size `in`, plus a bias vector.
Tensor affine(const Tensor& x, const Tensor& matrix, int64_t inner, const Tensor& bias);

}  // namespace plait::internal::onnx
