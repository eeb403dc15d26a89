// The type rules that ops.def names. `infer_types` has checked the number of operands and their
// element types before a rule runs. A rule checks everything else, since attributes may come from
// a file.
#pragma once

#include <type_traits>

#include "plait/graph/op.h"

namespace plait::internal {

using TypeRuleFunction = std::remove_pointer_t<TypeRule>;

TypeRuleFunction predicate_type;
#define PLAIT_OP(name, family, operands, domain, cast_class, batching, traits, type_rule, ...) \
  TypeRuleFunction type_rule;
#include "plait/graph/ops.def"

// Checks that the rules share.
void check_axis(int64_t axis, const TensorType& type);
void check_axes(const Ints& axes, const TensorType& type);  // in range and distinct
void check_cotangent(const TensorType& cotangent, const TensorType& result);
void check_epsilon(const Attributes& attributes);

}  // namespace plait::internal
