#include "plait/graph/op.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

using enum Trait;

constexpr std::array kOps = {
#define PLAIT_OP(name, family, operands, domain, cast_class, batching, ...) \
  OpInfo{Op::name,           #name,          Family::family,                \
         operands,           Domain::domain, CastClass::cast_class,         \
         Batching::batching, __VA_ARGS__},
#define PLAIT_UNARY(name, domain, result, cast_class, traits, ...) \
  PLAIT_OP(name, elementwise, "d", domain, cast_class, broadcasting, traits, result##_type, "")
#define PLAIT_BINARY(name, domain, result, cast_class, traits, ...) \
  PLAIT_OP(name, elementwise, "dd", domain, cast_class, broadcasting, traits, result##_type, "")
#include "plait/graph/elementwise.def"
#include "plait/graph/ops.def"
};

bool is_variadic(const OpInfo& op) { return op.operands.ends_with('*'); }

size_t count_optional(const OpInfo& op) {
  return op.operands.ends_with("v*") ? 1 : std::ranges::count(op.operands, '?');
}

size_t count_letters(const OpInfo& op) { return op.operands.find_last_not_of("*?") + 1; }

char role_of(const OpInfo& op, size_t index) {
  const size_t letters = count_letters(op);
  return letters == 0 ? '?' : op.operands[std::min(index, letters - 1)];
}

const char* describe(Domain domain) {
  constexpr std::array kWords = {"of any type", "numbers (cast a bool first)", "floats",
                                 "integers or bools", "bools"};
  return kWords.at(static_cast<size_t>(domain));
}

void check_operands(const OpInfo& op, const Types& operands) {
  const size_t letters = count_letters(op);
  const size_t least = letters - count_optional(op);
  if (operands.size() < least || (operands.size() > letters && !is_variadic(op))) {
    const bool is_range = least < letters && !is_variadic(op);
    fail("takes ", is_variadic(op) ? "at least " : "", least,
         is_range ? absl::StrCat(least + 1 == letters ? " or " : " to ", letters) : "",
         " operand(s), not ", operands.size(), ".");
  }
  const TensorType* first_data = nullptr;
  for (size_t i = 0; i < operands.size(); ++i) {
    const TensorType& type = operands[i];
    const char role = role_of(op, i);
    if (role == 'i' && !is_integer(type.dtype)) {
      fail("indices must be integers, not ", to_string(type), ".");
    }
    if (role == 'b' && type.dtype != boolean) {
      fail("the condition must be bool, not ", to_string(type), ". Compare it with something.");
    }
    if (role == 'f' && !is_float(type.dtype)) {
      fail("operands must be floats, not ", to_string(type), ".");
    }
    if (role != 'd') continue;
    if (first_data == nullptr) first_data = &type;
    if (type.dtype != first_data->dtype) {
      fail("operands are ", to_string(*first_data), " and ", to_string(type),
           ", which differ in element type.\nCast one of them",
           is_float(type.dtype) && is_float(first_data->dtype) ? ", or call it under autocast."
                                                               : ".");
    }
  }
  if (first_data != nullptr && !in_domain(first_data->dtype, op.domain)) {
    fail("operands must be ", describe(op.domain), ", not ", to_string(*first_data), ".");
  }
}

void check_attribute_names(const OpInfo& op, const Attributes& attributes) {
  const absl::string_view known(op.attributes.data(), op.attributes.size());
  for (const auto& [name, value] : attributes) {
    const auto names = absl::StrSplit(known, ' ', absl::SkipEmpty());
    const auto fits = [&given = name](absl::string_view one) {
      return absl::ConsumeSuffix(&one, "*") ? absl::StartsWith(given, one) : given == one;
    };
    if (holds_a_name(value) && !holds_sizes(name)) fail("'", name, "' cannot be a named size.");
    if (std::none_of(names.begin(), names.end(), fits)) {
      fail("has no attribute '", name, "'. Its attributes are: ", known.empty() ? "none" : known,
           ".");
    }
  }
}

}  // namespace

bool OpInfo::is_data(size_t index) const { return role_of(*this, index) == 'd'; }

bool OpInfo::promotes() const {
  return family != Family::contraction && op != Op::bias_add &&
         (family != Family::composite || operands == "d");
}

std::span<const OpInfo> all_ops() { return kOps; }

const OpInfo& info(Op op) { return kOps.at(static_cast<size_t>(op)); }

std::optional<Op> find_op(std::string_view name) {
  for (const OpInfo& op : kOps) {
    if (op.name == name) return op.op;
  }
  return std::nullopt;
}

bool in_domain(DType dtype, Domain domain) {
  switch (domain) {
    case Domain::numeric:
      return dtype != boolean;
    case Domain::floating:
      return is_float(dtype);
    case Domain::integral:
      return !is_float(dtype);
    case Domain::truth:
      return dtype == boolean;
    case Domain::any:
      break;
  }
  return true;
}

bool holds_sizes(std::string_view attribute) {
  constexpr std::array<std::string_view, 9> kNames = {"count", "high",  "length", "low",   "shape",
                                                      "size",  "start", "stop",   "window"};
  return std::ranges::count(kNames, attribute) > 0;
}

Types infer_types(Op op, const Types& operands, const Attributes& attributes) {
  const OpInfo& op_info = info(op);
  check_operands(op_info, operands);
  check_attribute_names(op_info, attributes);
  Types results = op_info.type_rule(operands, attributes);
  for (const TensorType& result : results) check_graph_shape(result.shape);
  return results;
}

}  // namespace plait::internal
