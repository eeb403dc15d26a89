#pragma once

#include <span>

#include "plait/exec/plan/ir/walk.h"

namespace plait::internal {

// Runs a Collective step of `plan` for a back end. `stream` is a cudaStream_t or null.
void run_collective_step(const Plan& plan, const Step& step, std::span<void*> arguments,
                         Machine& machine, void* stream);

}  // namespace plait::internal
