#include "plait/graph/autocast_policy.h"

#include "plait/graph/core/fail.h"
#include "plait/graph/op_names.h"

namespace plait {

AutocastPolicy AutocastPolicy::lower_backward() {
  AutocastPolicy policy;
  for (const internal::OpInfo& op : internal::all_ops()) {
    if (op.cast_class == CastClass::keep_traced) policy.overrides[op.name] = CastClass::lower;
  }
  return policy;
}

absl::StatusOr<CastClass> AutocastPolicy::cast_class(const std::string& op) const {
  return internal::guarded(
      [&] { return internal::cast_class_under(*this, internal::info(internal::op_named(op))); });
}

CastClass internal::cast_class_under(const AutocastPolicy& policy, const OpInfo& op) {
  const auto entry = policy.overrides.find(op.name);
  if (entry != policy.overrides.end()) return entry->second;
  // What is said of products holds for those with a bias too.
  return op.op == Op::linear ? cast_class_under(policy, info(Op::dot_general)) : op.cast_class;
}

}  // namespace plait
