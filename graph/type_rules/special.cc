// Type rules of special functions.
#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

void check_order(const Attributes& attributes, int64_t highest) {
  const int64_t order = attributes.integer("order");
  if (order < 0 || order > highest) fail("order must be from 0 to ", highest, ", not ", order, ".");
}

}  // namespace

Types polygamma_type(const Types& operands, const Attributes& attributes) {
  constexpr int64_t kHighestOrder = 16;
  check_order(attributes, kHighestOrder);
  return operands;
}

Types igamma_type(const Types& operands, const Attributes& attributes) {
  attributes.flag("upper");
  return same_type(operands, attributes);
}

Types bessel_type(const Types& operands, const Attributes& attributes) {
  check_order(attributes, 1);
  return operands;
}

Types modified_bessel_type(const Types& operands, const Attributes& attributes) {
  attributes.flag("scaled");
  return bessel_type(operands, attributes);
}

}  // namespace plait::internal
