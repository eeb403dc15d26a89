#include <cmath>

#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {

Types attention_type(const Types& operands, const Attributes& attributes) {
  const Shape& q = operands[0].shape;
  const Shape& k = operands[1].shape;
  const Shape& v = operands[2].shape;
  const int64_t rank = std::ssize(q);
  const auto reject = [&](const char* need) {
    fail("the queries are ", to_string(operands[0]), ", the keys ", to_string(operands[1]),
         " and the values ", to_string(operands[2]), ". ", need);
  };
  if (rank < 3 || k.size() != q.size() || v.size() != q.size() ||
      head(q, rank - 3) != head(k, rank - 3)) {
    reject("Each must be [..., heads, tokens, width], with the same leading axes.");
  }
  if (head(k, rank - 1) != head(v, rank - 1)) reject("Keys and values may differ only in width.");
  if (q.back() != k.back()) reject("Queries and keys need one width.");
  if (!exact_quotient(q[rank - 3], k[rank - 3])) {
    reject("The queries' heads must be a multiple of the keys' heads.");
  }
  if (k[rank - 2] == 0) reject("There must be at least one key.");
  attributes.flag("causal");  // fails if there is none
  if (!std::isfinite(attributes.real("scale"))) fail("the scale must be finite.");

  const Shape rows = head(q, rank - 1);
  const Shape scores = joined(rows, {k[rank - 2]});
  for (size_t i = 3; i < operands.size(); ++i) {
    if (operands[i].rank() == rank && broadcast_shapes(operands[i].shape, scores) == scores)
      continue;
    fail("the mask ", to_string(operands[i]), " must broadcast to the scores, which are ",
         bracketed(scores), ".");
  }
  if (operands.size() > 4) {
    dropout_type({operands[4], operands[4]}, attributes);  // checks the rate
  } else if (attributes.find("rate") != nullptr) {
    fail("a `rate` needs the operand that says which weights are kept.");
  }
  const DType dtype = operands[0].dtype;
  return {{dtype, joined(rows, {v.back()})}, {accumulator_type(dtype), rows}};
}

Types attention_backward_type(const Types& operands, const Attributes& attributes) {
  Types inputs(operands.begin() + 1, operands.begin() + 4);
  Types forward_operands = inputs;
  forward_operands.insert(forward_operands.end(), operands.begin() + 6, operands.end());
  const Types forward = attention_type(forward_operands, attributes);
  check_cotangent(operands[0], forward[0]);
  if (operands[4] != forward[0] || operands[5].shape != forward[1].shape) {
    fail("the forward results must be ", to_string(forward[0]), " and ", to_string(forward[1]),
         ", not ", to_string(operands[4]), " and ", to_string(operands[5]), ".");
  }
  if (attributes.find("of_scores") == nullptr) return inputs;
  if (!attributes.flag("of_scores")) fail("`of_scores` is true, or else left out.");
  return {{forward[1].dtype, joined(forward[1].shape, {inputs[1].shape[inputs[1].rank() - 2]})}};
}

}  // namespace plait::internal
