// The derivatives of the ops that join ranks. graph/collective_ops.def says what they mean.
#pragma once

#include "plait/rewrite/autodiff/rules/jvp_rules.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"

namespace plait::internal {

VjpTable collective_vjp_rules();
Tangents collective_tangents(const JvpSite& s);

}  // namespace plait::internal
