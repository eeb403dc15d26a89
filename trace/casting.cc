#include "plait/trace/casting.h"

#include <algorithm>
#include <cmath>

#include "plait/graph/core/element.h"
#include "plait/graph/policy_keys.h"

namespace plait::internal {
namespace {

bool is_castable(DType dtype) { return dtype == f32 || is_half(dtype); }

// Whether a half type does worse to `number` than bf16's ordinary rounding: a mask of -1e9 becomes
// infinite in f16, an epsilon of 1e-12 zero, and a factor of 1e-7 a fifth larger.
bool is_lost(Scalar number, DType dtype) {
  const double exact = number.to_double();
  return std::isfinite(exact) &&
         std::abs(convert(number, dtype).to_double() - exact) > std::abs(exact) * 0x1p-8;
}

DType widened_for_numbers(DType dtype, const OpInfo& op, const DataOperands& operands,
                          const Attributes& attributes) {
  if (!is_half(dtype)) return dtype;
  const auto lost = [&](Scalar number) { return is_lost(number, dtype); };
  const bool pads_with_lost = op.op == Op::pad && lost(attributes.scalar("value"));
  return pads_with_lost || std::ranges::any_of(operands.numbers, lost) ? f32 : dtype;
}

}  // namespace

DType promoted_type(const OpInfo& op, const DataOperands& operands, const Attributes& attributes) {
  DType dtype = boolean;
  for (const DType tensor : operands.tensors) dtype = promote_types(dtype, tensor);
  for (const Scalar& number : operands.numbers) {
    if (number.is_float() && !is_float(dtype)) dtype = f32;
    if (!number.is_bool() && dtype == boolean) dtype = i64;
  }
  if (op.family == Family::elementwise && op.domain == Domain::floating && !is_float(dtype)) {
    dtype = f32;
  }
  return widened_for_numbers(dtype, op, operands, attributes);
}

DType autocast_type(const OpInfo& op, const DataOperands& operands, const Attributes& attributes,
                    const AutocastOptions& scope, const Provenance& place,
                    std::optional<DType> traced) {
  DType dtype = promoted_type(op, operands, attributes);
  const bool casts_a_float = std::ranges::any_of(operands.tensors, is_castable);
  if (!scope.enabled || !is_castable(dtype) || !casts_a_float) return dtype;
  // Whatever the policy made of the forward op, its log-sum-exp needs the same operands again.
  constexpr size_t kForwardOutput = 4;
  if (op.op == Op::attention_backward) return operands.tensors.at(kForwardOutput);

  switch (cast_class_under(scope.policy, op, place)) {
    case CastClass::lower:
      dtype = scope.dtype;
      break;
    case CastClass::float32:
      dtype = f32;
      break;
    case CastClass::float16:
      dtype = f16;
      break;
    case CastClass::follow_first:
      if (is_castable(operands.tensors[0])) dtype = operands.tensors[0];
      break;
    case CastClass::keep_traced:
      dtype = traced.value_or(dtype);
      break;
    case CastClass::promote:
      break;
  }
  return widened_for_numbers(dtype, op, operands, attributes);
}

}  // namespace plait::internal
