// Shape arithmetic on named sizes: the elements of a tensor as expressions in the names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plait/graph/core/shape.h"
#include "plait/graph/ir.h"

namespace plait::internal::onnx {

// An integer or a bool has a `bottom` of 1. A float is the one that is nearest to the quotient.
struct Fraction {
  Dim top;
  int64_t bottom = 1;
};

// A tensor that depends on named sizes, and on no input's elements.
struct SizedValue {
  DimNames names;
  std::vector<Fraction> elements = {};
  std::string obstacle = {};  // why it has no elements, if it has none
};

using KnownValue = std::variant<Array, SizedValue>;

// The node's first result, which is an Array if no name is left in it.
KnownValue evaluate_on_sizes(const GraphData& graph, const Node& node,
                             const std::vector<KnownValue>& operands);

// Nothing unless the number is a modest multiple of a power of two.
std::optional<Fraction> as_fraction(double number);
// Rounds towards zero. `b` is positive.
Dim truncated_quotient(Dim a, int64_t b);

}  // namespace plait::internal::onnx
