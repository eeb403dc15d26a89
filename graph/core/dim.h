// Sizes with names, so that one graph serves many shapes. docs/named_sizes.md is the manual.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/core/type.h"

namespace plait {

struct DimBounds {
  int64_t min = 0;
  int64_t max = (int64_t{1} << 31) - 1;

  bool operator==(const DimBounds&) const = default;
};

// The value of each named size.
using DimValues = std::map<std::string, int64_t>;

// An integer, or an expression in named sizes. It stands wherever a size does: `Shape{n, 3}`.
//
// There it is a code, which is larger than any real size and the same for equal expressions. So
// shapes are compared and copied as ever, but arithmetic needs a Dim.
class Dim {
 public:
  // A size, or an element of a Shape.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Dim(int64_t size = 0, std::source_location origin = {}) : code_(size), origin_(origin) {}
  template <std::floating_point T>
  Dim(T) = delete;
  // Throws an Error unless the name is an identifier, and 0 <= min <= max.
  explicit Dim(const std::string& name, DimBounds bounds = {},
               std::source_location origin = std::source_location::current());

  // To no other type, since a code is no number.
  template <std::same_as<int64_t> T>
  operator T() const {  // NOLINT(google-explicit-constructor)
    return code_;
  }
  int64_t code() const { return code_; }
  // The line that made it or read it from a tensor, for errors.
  std::source_location origin() const { return origin_; }

  bool is_named() const;
  // No value is outside them, though not all within them need occur.
  DimBounds bounds() const;
  // Each name in it, with its bounds.
  std::map<std::string, DimBounds> names() const;
  // Names that `values` lacks stay.
  Dim with(const DimValues& values) const;

 private:
  int64_t code_;
  std::source_location origin_;
};

// A shape to compute with.
struct Dims : std::vector<Dim> {
  Dims(const Shape& shape, std::source_location origin);
  operator Shape() const;  // NOLINT(google-explicit-constructor)
};

namespace internal {

// A Dim with another or an integer. Both match exactly, so no operator of the language's can win.
template <class A, class B>
concept DimOperands = (std::same_as<A, Dim> && (std::same_as<B, Dim> || std::integral<B>)) ||
                      (std::integral<A> && std::same_as<B, Dim>);

Dim arithmetic(Dim a, char operation, Dim b);
bool comparison(Dim a, std::string_view relation, Dim b);

}  // namespace internal

#define PLAIT_DIM_OPERATOR(Result, op, call) \
  template <class A, class B>                \
    requires internal::DimOperands<A, B>     \
  Result operator op(A a, B b) {             \
    return call;                             \
  }

// Division rounds down.
PLAIT_DIM_OPERATOR(Dim, +, internal::arithmetic(a, '+', b))
PLAIT_DIM_OPERATOR(Dim, -, internal::arithmetic(a, '-', b))
PLAIT_DIM_OPERATOR(Dim, *, internal::arithmetic(a, '*', b))
PLAIT_DIM_OPERATOR(Dim, /, internal::arithmetic(a, '/', b))
PLAIT_DIM_OPERATOR(Dim, %, a - a / b * b)
// If the bounds leave the answer open, these throw an Error with the line that got the Dim.
PLAIT_DIM_OPERATOR(bool, ==, internal::comparison(a, "==", b))
PLAIT_DIM_OPERATOR(bool, !=, !internal::comparison(a, "==", b))
PLAIT_DIM_OPERATOR(bool, <, internal::comparison(a, "<", b))
PLAIT_DIM_OPERATOR(bool, <=, internal::comparison(a, "<=", b))
PLAIT_DIM_OPERATOR(bool, >, internal::comparison(b, "<", a))
PLAIT_DIM_OPERATOR(bool, >=, internal::comparison(b, "<=", a))

#undef PLAIT_DIM_OPERATOR

template <std::same_as<Dim> A>
Dim operator-(A a) {
  return 0 - a;
}
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);

std::string to_string(Dim dim);  // "2*n+1"
std::ostream& operator<<(std::ostream& out, Dim dim);

}  // namespace plait
