// Linear algebra on the CPU's threads.
#pragma once

#include <span>

#include "plait/exec/cpu/instruction_set.h"
#include "plait/exec/linalg/linalg_call.h"

namespace plait::internal {

// As `run_linalg` on the whole batch.
void run_linalg_on_cpu(const LinalgCall& call, std::span<void* const> arguments, int threads,
                       InstructionSet instructions);

}  // namespace plait::internal
