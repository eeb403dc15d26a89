#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/cudnn/api.h"
#include "plait/exec/cuda/libraries/shared_library.h"
#include "plait/tests/cuda_libraries/errors.h"
#include "plait/tests/cuda_libraries/scratch.h"
#include "plait/tests/cuda_libraries/testing.h"

namespace plait::internal::cuda {
namespace {

constexpr auto kPrecondition = absl::StatusCode::kFailedPrecondition;

TEST(SharedLibraryTest, ErrorsNameTheLibrary) {
  EXPECT_THAT([] { SharedLibrary("Absent", "libplait_absent.so.1"); },
              fails_with(kPrecondition, "cannot load Absent (libplait_absent.so.1)"));
  const SharedLibrary math("Math", "libm.so.6");
  EXPECT_THAT([&] { math.symbol("absent"); }, fails_with(kPrecondition, "Math at /"));
  EXPECT_THAT([&] { math.require_version(8, 9); }, fails_with(kPrecondition, "needs 9 or later"));
  math.require_version(9, 9);
}

TEST(SharedLibraryTest, LooksInCudaHome) {
  const ScratchFolder home;
  std::filesystem::create_directory(home.path() / "lib64");
  std::filesystem::create_symlink(SharedLibrary("Math", "libm.so.6").path(),
                                  home.path() / "lib64" / "libplait_renamed.so");
  const ScopedVariable variable("CUDA_HOME", home.path().c_str());
  EXPECT_NE(SharedLibrary("Renamed", "libplait_renamed.so").symbol("cos"), nullptr);
}

TEST(SharedLibraryTest, NvidiasLibrariesLoadWithoutADevice) {
  EXPECT_NO_THROW(cublas_api());
  EXPECT_NO_THROW(cudnn_api());
}

TEST(CheckTest, GivesFittingCodes) {
  check(cudaSuccess, "nothing");
  EXPECT_THAT([] { check(cudaErrorNoDevice, "starting"); },
              fails_with(kPrecondition, "starting: "));
  EXPECT_THAT([] { check(cudaErrorIllegalAddress, "running"); },
              fails_with(absl::StatusCode::kInternal, "cudaErrorIllegalAddress"));
}

using DeviceCheckTest = GpuTest;

TEST_F(DeviceCheckTest, RecoversFromRunningOutOfMemory) {
  void* memory = nullptr;
  EXPECT_THAT([&] { check(cudaMalloc(&memory, size_t{1} << 50), "allocating"); },
              fails_with(absl::StatusCode::kResourceExhausted, "allocating: out of memory"));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

}  // namespace
}  // namespace plait::internal::cuda
