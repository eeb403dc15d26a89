// The CPU back end.
#pragma once

#include <memory>

#include "plait/exec/cpu/instruction_set.h"
#include "plait/exec/executable.h"
#include "plait/exec/plan/ir/routine.h"

namespace plait::internal {

// `threads` is 0 for one for each core. No result depends on it.
std::unique_ptr<Executable> make_cpu_executable(
    Plan plan, int threads, InstructionSet instructions = best_instruction_set(),
    const std::shared_ptr<Allocator>& allocator = nullptr, SharedMemory* shared = nullptr);

}  // namespace plait::internal
