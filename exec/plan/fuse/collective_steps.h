// The steps of the ops that join ranks.
#pragma once

#include "plait/exec/plan/fuse/storage.h"

namespace plait::internal {

// The step that starts it.
void add_collective_step(const Node& node, Storage& storage, PlanTables& tables);

// Adds the steps that wait, each as late as it can be, and those that check that all ranks take the
// same way through a branch or a loop with collectives.
void complete_collectives(Routine& routine);

// Makes a plan with collectives begin by checking that all ranks have the same ones.
void add_plan_agreement(Plan& plan);

}  // namespace plait::internal
