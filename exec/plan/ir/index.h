// Symbolic integer arithmetic for element offsets. Views become these expressions, and the planner
// compares and inverts them, so they are kept in one normal form.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plait/graph/core/shape.h"

namespace plait::internal {

class Index;

// (base / divisor) % extent, for a base from 0 to base_max.
struct Digit {
  enum class Base : uint8_t {
    variable,  // loop variable `id`
    computed,  // the i64 result of instruction `id`
    nested,    // `inner`
  };

  Base base = Base::variable;
  int id = 0;
  std::shared_ptr<const Index> inner;
  int64_t base_max = 0;
  int64_t divisor = 1;
  int64_t extent = 1;

  // Whether the remainder is needed.
  bool wraps() const { return base_max / divisor >= extent; }
};

struct Term {
  Digit digit;
  int64_t coefficient = 1;
};

// A constant plus a sum of multiples of digits.
//
// Division and remainder assume that the dividend is not negative. Where it can be, as in padding,
// the result is meaningless, and a guard must keep it from being used.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}
  static Index variable(int id, int64_t extent);
  static Index computed(int instruction, int64_t extent);
  static Index of(const Digit& digit);

  int64_t constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }

  int64_t min() const;
  int64_t max() const;
  // The greatest number that divides every value. 0 if the index is 0.
  int64_t alignment() const;

  // Calls `visit` for every digit of a variable or computed value, nested ones included.
  void for_each_leaf(const std::function<void(const Digit&)>& visit) const;
  bool uses_variable(int id) const;
  bool uses_computed() const;

  // Replaces the base of each such digit with `replace(digit)`.
  Index substitute(const std::function<Index(const Digit&)>& replace) const;
  // Replaces variable i with `variables[i]`.
  Index substitute(const std::vector<Index>& variables) const;
  // The value, given the value of each such digit's base.
  int64_t evaluate(const std::function<int64_t(const Digit&)>& base_value) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(Index a, int64_t factor);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend Index operator/(const Index& a, int64_t divisor);
  friend Index operator%(const Index& a, int64_t divisor);

  friend std::strong_ordering operator<=>(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b) { return std::is_eq(a <=> b); }

 private:
  void normalize();

  int64_t constant_;
  std::vector<Term> terms_;
};

using Indices = std::vector<Index>;

// Variable i for each axis i.
Indices axis_variables(const Shape& shape);
// Between the position of an element in row-major order and its index on each axis.
Index flatten_index(const Indices& indices, const Shape& shape);
Indices unflatten_index(const Index& position, const Shape& shape);

std::string to_string(const Index& index);

}  // namespace plait::internal
