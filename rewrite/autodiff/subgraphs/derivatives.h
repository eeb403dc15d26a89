// The derivative rules of the ops in graph/subgraph_ops.def.
#pragma once

#include "plait/rewrite/autodiff/rules/jvp_rules.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"

namespace plait::internal {

// loop_derivatives.cc
Cotangents scan_cotangents(Site s);
Cotangents while_loop_cotangents(Site s);
Tangents loop_tangents(const JvpSite& s);

// custom_rules.cc, for custom_vjp, custom_jvp and custom_call alike
Cotangents custom_cotangents(Site s);
Tangents custom_tangents(const JvpSite& s);

// derivatives.cc, which also defines `subgraph_vjp_rules`. Null for any other op.
JvpRule find_subgraph_jvp_rule(Op op);

}  // namespace plait::internal
