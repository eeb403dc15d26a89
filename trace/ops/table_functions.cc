#include "plait/trace/ops/table_functions.h"

#include <utility>
#include <variant>
#include <vector>

#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Op;

struct Argument {
  const char* name;
  std::variant<TensorArg, internal::Attribute> value;
};

Tensor record_function(Op op, const std::vector<Argument>& arguments) {
  const auto& first = std::get<TensorArg>(arguments[0].value);
  const internal::Call call(info(op).name, first);
  std::vector<Operand> operands;
  internal::Attributes attributes;
  for (const auto& [name, value] : arguments) {
    if (const auto* tensor = std::get_if<TensorArg>(&value)) {
      operands.emplace_back(*tensor);
    } else {
      attributes.set(name, std::get<internal::Attribute>(value));
    }
  }
  if (attributes.find("axis") != nullptr) {
    attributes.set("axis", call.axis(attributes.integer("axis"), first));
  }
  return internal::record(op, operands, std::move(attributes));
}

}  // namespace

#define PLAIT_PARAMETER(type, name, ...) type name
#define PLAIT_ARGUMENT(type, name, ...) \
  Argument { #name, name }
#define PLAIT_FUNCTION(name, aten, ...)                                          \
  Tensor name(PLAIT_EACH(PLAIT_PARAMETER, __VA_ARGS__)) {                        \
    return record_function(Op::name, {PLAIT_EACH(PLAIT_ARGUMENT, __VA_ARGS__)}); \
  }
#include "plait/graph/ops.def"

}  // namespace plait
