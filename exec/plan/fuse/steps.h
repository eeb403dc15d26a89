// The tasks that are no loops. Each comes after whatever puts its operands into a layout it can
// read.
#pragma once

#include "plait/exec/plan/fuse/storage.h"

namespace plait::internal {

Step library_step(const Node& node, Storage& storage, const Target& target);
Step attention_step(const Node& node, Storage& storage);
Step linalg_step(const Node& node, Storage& storage, const Target& target);

// The step that starts it.
Step collective_step(const Node& node, Storage& storage, PlanTables& tables);

// With a routine for each subgraph.
Step control_step(const Node& node, Storage& storage, Draft& draft);

Fence fence_for(const Node& barrier, Storage& storage);

}  // namespace plait::internal
