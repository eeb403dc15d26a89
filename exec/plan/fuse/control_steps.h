#pragma once

#include "plait/exec/plan/fuse/storage.h"

namespace plait::internal {

// Adds the task for a node of Family::control, with a routine for each of its subgraphs.
void add_control_step(const Node& node, const PlanOptions& options, Storage& storage,
                      PlanTables& tables);

}  // namespace plait::internal
