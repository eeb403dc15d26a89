#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <source_location>
#include <type_traits>
#include <utility>

#include "plait/graph/core/dim.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/core/type.h"

namespace plait {
namespace internal {
struct Proxy;
class Trace;
}  // namespace internal

// Stands for a value while a function is captured. It has a type but no data, and is valid only
// inside the capture or transform that made it.
class Tensor {
 public:
  // Holds nothing. Any use but assignment is an error.
  Tensor() = default;

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  // With a named size these two are errors, since it has no value yet. Use `dims` and `dim`.
  const Shape& shape(std::source_location location = std::source_location::current()) const;
  int64_t rank() const { return type().rank(); }
  // A negative axis counts from the end, here and in every op.
  int64_t size(int64_t axis, std::source_location location = std::source_location::current()) const;

  Dims dims(std::source_location location = std::source_location::current()) const {
    return {type().shape, location};
  }
  Dim dim(int64_t axis, std::source_location location = std::source_location::current()) const;

 private:
  friend class internal::Trace;
  explicit Tensor(std::shared_ptr<const internal::Proxy> proxy) : proxy_(std::move(proxy)) {}

  std::shared_ptr<const internal::Proxy> proxy_;
};

// The next two are parameter types. Their conversions are how an op, an operator included, learns
// the line that called it.

// A Tensor.
class TensorArg : public Tensor {
 public:
  TensorArg(Tensor tensor, std::source_location location = std::source_location::current())
      : Tensor(std::move(tensor)), location_(location) {}

  std::source_location location() const { return location_; }

 private:
  std::source_location location_;
};

// A Tensor or a number. A number is weakly typed: it takes the element type of the other operands.
class Operand {
 public:
  Operand(Tensor tensor, std::source_location location = std::source_location::current())
      : tensor_(std::move(tensor)), location_(location) {}
  template <class Number>
    requires std::is_arithmetic_v<Number> || std::is_same_v<Number, Scalar>
  Operand(Number number, std::source_location location = std::source_location::current())
      : number_(number), location_(location) {}
  Operand(Dim size, std::source_location location = std::source_location::current())
      : number_(size.code()), location_(location) {}

  const Tensor& tensor() const { return tensor_; }
  const std::optional<Scalar>& number() const { return number_; }
  std::source_location location() const { return location_; }

 private:
  Tensor tensor_;
  std::optional<Scalar> number_;
  std::source_location location_;
};

}  // namespace plait
