// What a name in an ONNX graph stands for.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "plait/trace/trace.h"

namespace plait::internal::onnx {

// A tensor, a sequence whose length is known, or an optional input that is left out.
struct Value {
  Value() = default;
  Value(Tensor only) : tensor(std::move(only)) {}
  static Value of_sequence(Tensors tensors) {
    Value value;
    value.sequence = std::make_shared<const Tensors>(std::move(tensors));
    return value;
  }

  bool is_absent() const { return sequence == nullptr && Trace::is_unassigned(tensor); }
  // These fail on a value of another kind.
  const Tensor& as_tensor() const;
  const Tensors& as_sequence() const;

  Tensor tensor;
  std::shared_ptr<const Tensors> sequence;
  std::optional<Array> stored;  // of an initialiser
  // The operands of the MatMul that gave this, so that adding a bias makes one linear layer.
  Tensors factors;
};

using Values = std::vector<Value>;

Tensors as_tensors(const Values& values);

// Records `array` without a copy, so nothing may write to it.
Value initializer(const Array& array);

// What a converter returns: one value for each output.
struct Results {
  Results(Tensor only) : values{std::move(only)} {}
  Results(const Tensors& tensors) : values(tensors.begin(), tensors.end()) {}
  Results(Value only) : values{std::move(only)} {}
  Results(Values all) : values(std::move(all)) {}

  Values values;
};

}  // namespace plait::internal::onnx
