#include "plait/exec/plan/lower/rules.h"

#include "plait/graph/builtin_calls.h"
#include "plait/graph/type_rules/subgraph.h"

namespace plait::internal {

Tensors record_builtin(const std::string& name, const Tensors& operands, const Types& results,
                       const CustomAttributes& attributes) {
  const Attributes all =
      attributes_of(std::string(kBuiltinPrefix) + name, {{}, attributes, results});
  return Trace::current().append(Op::custom_call, operands,
                                 with_cast_class(all, CastClass::promote));
}

}  // namespace plait::internal
