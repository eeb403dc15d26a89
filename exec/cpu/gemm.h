#pragma once

#include "plait/exec/library_call.h"

namespace plait::internal {

void run_gemm(const Gemm& gemm, const void* lhs, const void* rhs, void* result, int threads);

}  // namespace plait::internal
