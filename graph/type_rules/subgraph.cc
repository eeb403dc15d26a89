#include "plait/graph/type_rules/subgraph.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_join.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

std::string listed(const Types& types) {
  const auto format = [](std::string* out, const TensorType& type) { *out += to_string(type); };
  return absl::StrCat("(", absl::StrJoin(types, ", ", format), ")");
}

Types types_of(const std::vector<NamedType>& values) {
  Types types;
  types.reserve(values.size());
  for (const NamedType& value : values) types.push_back(value.type);
  return types;
}

// The output types of the subgraph `name`, after a check that it takes `inputs`.
Types applied(const Attributes& attributes, const char* name, const Types& inputs) {
  const Graph& graph = attributes.graph(name);
  const Types expected = types_of(graph.inputs());
  if (expected != inputs) {
    fail("'", name, "' takes ", listed(expected), ", but is given ", listed(inputs), ".");
  }
  if (graph.outputs().empty()) fail("'", name, "' has no output.");
  return types_of(graph.outputs());
}

int64_t count_within(const Attributes& attributes, const char* name, int64_t most) {
  const int64_t count = attributes.integer(name);
  if (count < 0 || (count > most && !is_named(count)))
    fail("'", name, "' must be in [0, ", most, "], not ", count, ".");
  return count;
}

Types first(const Types& types, int64_t count) {
  return {types.begin(), types.begin() + std::min(count, std::ssize(types))};
}

void check_carries(const Types& before, const Types& after) {
  if (before != after)
    fail("the carries are ", listed(before), ", but become ", listed(after), ".");
}

// A rule takes the operands, the results and then `from`, and gives `to`.
void check_rule(const Attributes& attributes, Types inputs, const Types& results, const Types& from,
                const Types& to) {
  inputs.insert(inputs.end(), results.begin(), results.end());
  inputs.insert(inputs.end(), from.begin(), from.end());
  const Types given = applied(attributes, "rule", inputs);
  if (given != to) fail("'rule' gives ", listed(given), ", but must give ", listed(to), ".");
}

Types arguments_among(const Types& operands, const Attributes& attributes) {
  return first(operands, count_within(attributes, "arguments", std::ssize(operands)));
}

}  // namespace

std::optional<CastClass> cast_class_of(const Attributes& attributes) {
  if (attributes.find("cast_class") == nullptr) return std::nullopt;
  const std::string& name = attributes.text("cast_class");
  const auto* found = std::ranges::find(kCastClassNames, name);
  if (found == kCastClassNames.end()) {
    fail("'", name, "' is no cast class. Use one of: ", absl::StrJoin(kCastClassNames, ", "), ".");
  }
  return static_cast<CastClass>(found - kCastClassNames.begin());
}

Attributes with_cast_class(const Attributes& attributes, CastClass cast_class) {
  return attributes.with("cast_class",
                         std::string(kCastClassNames.at(static_cast<size_t>(cast_class))));
}

Types call_type(const Types& operands, const Attributes& attributes) {
  return applied(attributes, "body", operands);
}

Types composite_type(const Types& operands, const Attributes& attributes) {
  if (attributes.text("name").empty()) fail("the name is empty.");
  cast_class_of(attributes);  // fails if it is unknown
  return call_type(operands, attributes);
}

Types custom_vjp_type(const Types& operands, const Attributes& attributes) {
  Types results = call_type(operands, attributes);
  check_rule(attributes, operands, results, results, arguments_among(operands, attributes));
  return results;
}

Types custom_jvp_type(const Types& operands, const Attributes& attributes) {
  Types results = call_type(operands, attributes);
  check_rule(attributes, operands, results, arguments_among(operands, attributes), results);
  return results;
}

Types cond_type(const Types& operands, const Attributes& attributes) {
  if (operands[0].rank() != 0) {
    fail("the predicate must be a scalar, not ", to_string(operands[0]), ". Use where, or vmap.");
  }
  const Types inputs(operands.begin() + 1, operands.end());
  Types if_true = applied(attributes, "if_true", inputs);
  const Types if_false = applied(attributes, "if_false", inputs);
  if (if_true != if_false) {
    fail("one branch gives ", listed(if_true), " and the other ", listed(if_false), ".");
  }
  return if_true;
}

Types scan_type(const Types& operands, const Attributes& attributes) {
  const int64_t carries = count_within(attributes, "carries", std::ssize(operands));
  const int64_t shared = count_within(attributes, "shared", std::ssize(operands) - carries);
  const int64_t length = count_within(attributes, "length", kMaxElements);
  attributes.flag("reverse");  // fails if there is none
  Types inputs = operands;
  for (auto sequence = inputs.begin() + carries + shared; sequence != inputs.end(); ++sequence) {
    if (sequence->rank() == 0 || sequence->shape[0] != length) {
      fail("the sequence ", to_string(*sequence), " needs ", to_string(Dim(length)),
           " elements on axis 0.");
    }
    sequence->shape.erase(sequence->shape.begin());
  }
  Types results = applied(attributes, "body", inputs);
  check_carries(first(operands, carries), first(results, carries));
  for (auto sequence = results.begin() + carries; sequence != results.end(); ++sequence) {
    sequence->shape = inserted(sequence->shape, 0, length);
  }
  return results;
}

Types while_loop_type(const Types& operands, const Attributes& attributes) {
  const int64_t carries = count_within(attributes, "carries", std::ssize(operands));
  const Types verdict = applied(attributes, "condition", operands);
  if (verdict != Types{{boolean, {}}}) {
    fail("the condition must give one bool scalar, not ", listed(verdict), ".");
  }
  Types results = applied(attributes, "body", operands);
  check_carries(first(operands, carries), results);
  return results;
}

Types barrier_type(const Types& operands, const Attributes&) {
  if (operands.empty()) fail("takes at least 1 operand.");
  return operands;
}

}  // namespace plait::internal
