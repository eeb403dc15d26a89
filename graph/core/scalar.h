#pragma once

#include <concepts>
#include <cstdint>
#include <variant>

namespace plait {

// A plain number. It has a kind (bool, integer or float) but no width.
class Scalar {
 public:
  using Value = std::variant<bool, int64_t, double>;

  // NOLINTBEGIN(google-explicit-constructor): a number is a Scalar wherever one is expected.
  template <std::integral T>
  Scalar(T value) {
    if constexpr (std::same_as<T, bool>) {
      value_ = value;
    } else {
      value_ = static_cast<int64_t>(value);
    }
  }
  template <std::floating_point T>
  Scalar(T value) : value_(static_cast<double>(value)) {}
  // NOLINTEND(google-explicit-constructor)

  const Value& value() const { return value_; }
  bool is_float() const { return std::holds_alternative<double>(value_); }
  bool is_bool() const { return std::holds_alternative<bool>(value_); }

  double to_double() const {
    return std::visit([](auto value) { return static_cast<double>(value); }, value_);
  }

 private:
  Value value_;
};

}  // namespace plait
