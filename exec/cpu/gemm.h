// A plan's matrix products, spread over threads.
#pragma once

#include "plait/exec/cpu/instruction_set.h"
#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal {

void run_gemm(const Gemm& gemm, const void* lhs, const void* rhs, void* result, int threads,
              InstructionSet instructions);

}  // namespace plait::internal
