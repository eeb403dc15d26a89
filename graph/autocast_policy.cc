#include "plait/graph/autocast_policy.h"

#include "plait/graph/fail.h"
#include "plait/graph/op.h"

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
    const std::optional<internal::Op> found = internal::find_op(op);
    if (!found) {
      internal::fail("the policy names '", op, "', which is not an op. Use the names of the text ",
                     "form, such as dot_general for matmul and linear, or convolution for conv2d.");
    }
    const auto entry = overrides.find(op);
    return entry == overrides.end() ? internal::info(*found).cast_class : entry->second;
  });
}

}  // namespace plait
