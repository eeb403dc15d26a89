#include "plait/interop/onnx/value.h"

#include "plait/interop/onnx/refusal.h"

namespace plait::internal::onnx {

const Tensor& Value::as_tensor() const {
  if (sequence != nullptr) refuse("a sequence is not supported here, only a tensor.");
  if (is_absent()) fail("a tensor is needed where an input was left out.");
  return tensor;
}

const Tensors& Value::as_sequence() const {
  if (sequence == nullptr) fail("a sequence is needed, not a tensor.");
  return *sequence;
}

Value initializer(const Array& array) {
  Value value = record(Op::constant, {}, {{"value", array}});
  value.stored = array;
  return value;
}

Tensors as_tensors(const Values& values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(value.as_tensor());
  return tensors;
}

}  // namespace plait::internal::onnx
