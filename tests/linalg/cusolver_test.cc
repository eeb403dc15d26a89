// What can be checked of the CUDA path without a GPU.
#include <gtest/gtest.h>

#include "plait/exec/cuda/libraries/cusolver/session.h"
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"

namespace plait::internal::cuda {
namespace {

TEST(Cusolver, TheLibrariesHaveEveryRoutine) {
  EXPECT_NE(solver_api().gesvdjBatched.for_f64, nullptr);
  EXPECT_NE(blas_api().trsm_v2.for_f32, nullptr);
}

TEST(Cusolver, ItsKernelsCompile) { EXPECT_FALSE(compile_cubin(kSolverKernels, 90).empty()); }

}  // namespace
}  // namespace plait::internal::cuda
