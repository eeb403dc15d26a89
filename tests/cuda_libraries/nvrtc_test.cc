#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"

#include <fstream>
#include <future>
#include <sstream>

#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/device_scope.h"
#include "plait/exec/cuda/libraries/kernel_module.h"
#include "plait/exec/cuda/libraries/nvrtc/api.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/tests/cuda_libraries/errors.h"
#include "plait/tests/cuda_libraries/scratch.h"
#include "plait/tests/cuda_libraries/testing.h"

namespace plait::internal::cuda {
namespace {

constexpr char kSource[] = R"(
    static_assert(__cplusplus == 201703L);
    extern "C" __global__ void kernel(float* x) {
      x[0] = x[0] * x[0] - x[1];
      x[1] = x[2] * x[3];
    })";

class NvrtcTest : public testing::Test {
 protected:
  ScratchFolder folder_;
  ScopedVariable cache_{"PLAIT_CACHE_DIR", folder_.path().c_str()};
};

TEST_F(NvrtcTest, CachesBySourceAndArchitecture) {
  const std::string cubin = compile_cubin(kSource, 90);
  EXPECT_TRUE(cubin.starts_with("\177ELF"));
  ASSERT_EQ(folder_.files().size(), 1);

  // A second store would put a new file in place of the linked one.
  const ScratchFolder other;
  std::filesystem::create_hard_link(folder_.files()[0], other.path() / "link");
  EXPECT_EQ(compile_cubin(kSource, 90), cubin);
  EXPECT_TRUE(std::filesystem::equivalent(folder_.files()[0], other.path() / "link"));

  EXPECT_NE(compile_cubin(kSource, 80), cubin);
  EXPECT_NE(compile_cubin("__global__ void other() {}", 90), cubin);
  EXPECT_EQ(folder_.files().size(), 3);
}

// An entry holds its whole key, and serves no other.
TEST_F(NvrtcTest, TheKeyHoldsTheCompilersVersionAndOptions) {
  compile_cubin(kSource, 90);
  std::ostringstream entry;
  entry << std::ifstream(folder_.files().at(0)).rdbuf();
  const std::string compiler =
      "nvrtc " + std::to_string(nvrtc_api().version) + " " +
      std::to_string(std::filesystem::file_size(nvrtc_api().library.path())) + "\n";
  EXPECT_THAT(entry.str(), testing::HasSubstr(compiler + "--gpu-architecture=sm_90a "));
}

TEST_F(NvrtcTest, RecompilesADamagedEntry) {
  const std::string cubin = compile_cubin(kSource, 90);
  const uintmax_t size = std::filesystem::file_size(folder_.files().at(0));
  std::filesystem::resize_file(folder_.files().at(0), 1000);
  EXPECT_EQ(compile_cubin(kSource, 90), cubin);
  EXPECT_EQ(std::filesystem::file_size(folder_.files().at(0)), size);
}

TEST_F(NvrtcTest, WorksWithoutACache) {
  const ScopedVariable off("PLAIT_CACHE_DIR", "");
  const ScopedVariable xdg("XDG_CACHE_HOME", folder_.path().c_str());
  EXPECT_FALSE(compile_cubin(kSource, 90).empty());
  EXPECT_TRUE(folder_.files().empty());
}

TEST_F(NvrtcTest, CompilesFromSeveralThreads) {
  std::vector<std::future<std::string>> cubins;
  for (int i = 0; i < 4; ++i) {
    cubins.push_back(std::async(std::launch::async, compile_cubin, kSource, 90));
  }
  for (auto& cubin : cubins) EXPECT_EQ(cubin.get(), compile_cubin(kSource, 90));
}

TEST_F(NvrtcTest, ErrorsCarryTheLog) {
  EXPECT_THAT([] { compile_cubin("__global__ void f() { misspelt(); }", 90); },
              fails_with(absl::StatusCode::kInternal, "\"misspelt\" is undefined"));
  EXPECT_THAT([] { compile_cubin(kSource, 11); },
              fails_with(absl::StatusCode::kFailedPrecondition, "sm_11"));
  EXPECT_TRUE(folder_.files().empty());
}

TEST(CompileTargetTest, AGpuThatNvrtcDoesNotKnowGetsPtx) {
  const std::vector<int> known = {75, 80, 86, 89, 90};
  EXPECT_EQ(target_for(86, known), (CompileTarget{86, false}));
  EXPECT_EQ(target_for(88, known), (CompileTarget{86, true}));
  EXPECT_EQ(target_for(120, known), (CompileTarget{90, true}));
  EXPECT_THAT([&] { target_for(70, known); },
              fails_with(absl::StatusCode::kFailedPrecondition, "too new for this GPU (sm_70)"));
}

TEST_F(NvrtcTest, CompilesForEveryGpuThatCanBeTheDefault) {
  for (const int architecture : {kOldestArchitecture, 990}) {
    const CompileTarget target = target_for(architecture, known_architectures());
    EXPECT_EQ(target.is_ptx, architecture == 990);
    EXPECT_THAT(compile_module(kSource, target),
                testing::HasSubstr(target.is_ptx ? ".entry kernel" : "\177ELF"));
  }
}

using KernelModuleTest = GpuTest;

TEST_F(KernelModuleTest, NeitherFusesNorFlushesSubnormals) {
  const ScopedVariable off("PLAIT_CACHE_DIR", "");
  const DeviceScope scope(0);
  const std::vector<int> known = known_architectures();
  for (const CompileTarget& target : {target_for(architecture_of(0), known), {known[0], true}}) {
    const KernelModule module(compile_module(kSource, target));
    // A fused multiply-add would give 2^-26.
    const DeviceBuffer x({1 + 0x1p-13, 1 + 0x1p-12, 0x1p-126, 0.25}, f32);
    void* pointer = x.data();
    void* arguments[] = {&pointer};
    check(launch_kernel(module.load("kernel"), 1, 1, arguments, 0, nullptr), "launching");
    EXPECT_EQ(x.read(f32), (Values{0, 0x1p-128, 0x1p-126, 0.25})) << target.architecture;
  }
}

}  // namespace
}  // namespace plait::internal::cuda
