#include "plait/graph/autocast_policy.h"

#include "plait/graph/fail.h"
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
  return internal::guarded([&] {
    const CastClass by_default = internal::info(internal::op_named(op)).cast_class;
    const auto entry = overrides.find(op);
    return entry == overrides.end() ? by_default : entry->second;
  });
}

}  // namespace plait
