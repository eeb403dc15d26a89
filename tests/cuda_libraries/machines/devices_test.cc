// Machines with several GPUs, or an old one. These cases need no real GPU.
#include <gmock/gmock.h>

#include "plait/exec/cuda/libraries/device_scope.h"
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/plait.h"
#include "plait/tests/cuda_libraries/machines/stand_ins.h"
#include "plait/tests/embedding/new_process.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using internal::cuda::DeviceScope;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(Devices, ChoosingOneMakesNoContext) {
  in_new_process([] {
    machine = {.pretended_gpus = 4, .architecture = 90};
    EXPECT_EQ(CompileOptions().device, cuda(0));
    EXPECT_TRUE(check_device(cuda(3)).ok());
    EXPECT_TRUE(fails_with(check_device(cuda(4)), {"sees 4 GPUs"}));
    EXPECT_THAT(machine.contexts, IsEmpty());
  });
}

TEST(Devices, UsingOneMakesNoContextOnAnother) {
  in_new_process([] {
    machine = {.pretended_gpus = 4, .architecture = 90};
    {
      const DeviceScope scope(3);
      EXPECT_EQ(current_context(), 3);
    }
    EXPECT_EQ(current_context(), -1);
    EXPECT_THAT(machine.contexts, ElementsAre(3));
  });
}

TEST(Devices, TheCallersDeviceIsRestored) {
  in_new_process([] {
    machine = {.pretended_gpus = 4, .architecture = 90};
    ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
    {
      const DeviceScope outer(3);
      {
        const DeviceScope inner(2);
      }
      EXPECT_EQ(current_context(), 3);
    }
    EXPECT_EQ(current_context(), 1);
    EXPECT_THAT(machine.contexts, ElementsAre(1, 2, 3));
  });
}

TEST(Devices, AGpuTooOldForNvrtcIsNotTheDefault) {
  in_new_process([] {
    machine = {.pretended_gpus = 1, .architecture = internal::cuda::kOldestArchitecture - 5};
    EXPECT_EQ(default_device(), cpu());
    EXPECT_TRUE(fails_with(check_device(cuda(0)), {"it is an sm_", "or later"}));
  });
}

TEST(Devices, AGpuNewerThanNvrtcIsTheDefault) {
  in_new_process([] {
    machine = {.pretended_gpus = 1, .architecture = 990};
    EXPECT_EQ(default_device(), cuda(0));
  });
}

}  // namespace
}  // namespace plait::test
