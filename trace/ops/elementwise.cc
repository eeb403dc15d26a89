#include "plait/trace/ops/elementwise.h"

#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Op;
using internal::record;

Tensor unary(Op op, const TensorArg& x) {
  const Call call(internal::info(op).name, x);
  return record(op, {x});
}

Tensor binary(Op op, const Operand& a, const Operand& b) {
  const Call call(internal::info(op).name, a.number() ? b : a);
  return record(op, {a, b});
}

}  // namespace

#define PLAIT_UNARY(name, ...) \
  Tensor name(const TensorArg& x) { return unary(Op::name, x); }
#define PLAIT_BINARY(name, ...) \
  Tensor name(const Operand& a, const Operand& b) { return binary(Op::name, a, b); }
#include "plait/graph/elementwise.def"

Tensor cast(const TensorArg& x, DType dtype) {
  const Call call("cast", x);
  return record(Op::cast, {x}, {{"dtype", dtype}, {"reason", std::string(internal::kUserCast)}});
}

Tensor where(const TensorArg& condition, const Operand& if_true, const Operand& if_false) {
  const Call call("where", condition);
  return record(Op::where, {condition, if_true, if_false});
}

Tensor clamp(const TensorArg& x, const Operand& low, const Operand& high) {
  const Call call("clamp", x);
  const Tensor raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

}  // namespace plait
