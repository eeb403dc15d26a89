// Tells whether two elementwise formulas are equal, however their sums and products are grouped.
// Each is evaluated modulo a prime, with a fixed random number for every value that it starts from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "plait/exec/plan/ir/def_use.h"

namespace plait::internal {

struct NamedAxis {
  int name = 0;
  int64_t size = 0;  // at least 2

  auto operator<=>(const NamedAxis&) const = default;
};

// What a value's elements count through in row-major order, whatever its shape is.
using Arrangement = std::vector<NamedAxis>;

// One for each axis of `shape`, unless an axis ends within a named one.
std::optional<std::vector<Arrangement>> by_axis(const Arrangement& all, const Shape& shape);

// That of operand `i` of a view, a cast or an elementwise node whose result has `all`.
std::optional<Arrangement> operand_arrangement(const GraphData& graph, const Node& node, size_t i,
                                               const Arrangement& all);

// A reshape, transpose or broadcast, or a cast between floats that the user did not write.
bool keeps_values(const GraphData& graph, const Node& node);

class Fingerprint {
 public:
  explicit Fingerprint(uint64_t value = 0) : value_(value % kPrime) {}

  Fingerprint operator+(Fingerprint other) const { return Fingerprint(value_ + other.value_); }
  Fingerprint operator-() const { return Fingerprint(kPrime - value_); }
  Fingerprint operator*(Fingerprint other) const;
  Fingerprint reciprocal() const { return mixed(kPrime); }
  // Stands for some function of both.
  Fingerprint mixed(uint64_t other) const;
  Fingerprint mixed(Fingerprint other) const { return mixed(other.value_); }
  bool operator==(const Fingerprint&) const = default;

 private:
  static constexpr uint64_t kPrime = (uint64_t{1} << 62) - 57;
  uint64_t value_;
};

class Fingerprints {
 public:
  explicit Fingerprints(const DefUse& links) : links_(links) {}

  Fingerprint of(ValueId value, const Arrangement& arrangement, int depth = 0);

 private:
  std::optional<Fingerprint> of_formula(const Node& node, const Arrangement& arrangement,
                                        int depth);

  const DefUse& links_;
  std::map<std::pair<ValueId, Arrangement>, Fingerprint> known_;
};

}  // namespace plait::internal
