#include "plait/trace/ops/checked.h"

#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {

Tensor checked(const TensorArg& x, const Tensor& condition, const std::string& message) {
  const internal::Call call("checked", x);
  if (call.type_of(condition).dtype != boolean) {
    call.fail("the condition must be bool, not ", to_string(condition.type()), ".");
  }
  const Tensor holds = condition.rank() == 0 ? condition : all(condition);
  return internal::record(internal::Op::check, {x, broadcast_to(holds, x.shape())},
                          {{"message", message}});
}

Tensor tap(const TensorArg& x, const std::string& name) {
  const internal::Call call("tap", x);
  return internal::record(internal::Op::tap, {x}, {{"name", name}});
}

}  // namespace plait
