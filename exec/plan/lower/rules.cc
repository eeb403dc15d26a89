#include "plait/exec/plan/lower/rules.h"

#include "plait/graph/builtin_calls.h"
#include "plait/graph/type_rules/subgraph.h"
#include "plait/trace/ops.h"

namespace plait::internal {

Tensor with_axis_size(const Tensor& x, int64_t axis, int64_t size) {
  if (size == x.size(axis)) return x;
  if (size < x.size(axis)) return slice(x, axis, 0, size);
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  widths[axis].second = size - x.size(axis);
  return pad(x, widths);
}

Tensors record_builtin(const std::string& name, const Tensors& operands, const Types& results,
                       const CustomAttributes& attributes) {
  const Attributes all =
      attributes_of(std::string(kBuiltinPrefix) + name, {{}, attributes, results});
  return Trace::current().append(Op::custom_call, operands,
                                 with_cast_class(all, CastClass::promote));
}

}  // namespace plait::internal
