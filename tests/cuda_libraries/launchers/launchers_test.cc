// Custom calls on CUDA: launchers in and out of CUDA graphs, and kernels that are wrong.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

const TensorType kVector = {f32, {1001}};

std::vector<TensorType> same_types(const CustomSignature& call) { return call.operands; }

class Launchers : public ::testing::Test {
 protected:
  void SetUp() override { require_device(cuda()); }

  static absl::StatusOr<Program> program_with(const std::string& name, const CustomOp& op) {
    require_ok(register_custom_call(name, op));
    const auto call = [&](const Tensor& x) { return custom_call(name, {x})[0]; };
    // The two calls may run at the same time, each with a workspace.
    const auto model = [&](const Tensor& x) { return call(x * 2) + call(x + 1); };
    return compile(value_of(capture(model, kVector)), {.device = cuda()});
  }

  // Runs a program with a launcher that copies by way of its workspace.
  static int count_calls_in_20_runs(const std::string& name, bool capturable) {
    auto calls = std::make_shared<int>();
    const auto copy = [calls](const CustomSignature& call, const CustomBuffers& at) {
      ++*calls;
      auto* stream = static_cast<cudaStream_t>(at.stream);
      const size_t bytes = call.results[0].num_bytes();
      EXPECT_EQ(cudaMemcpyAsync(at.workspace, at.operands[0], bytes, cudaMemcpyDefault, stream),
                cudaSuccess);
      EXPECT_EQ(cudaMemcpyAsync(at.results[0], at.workspace, bytes, cudaMemcpyDefault, stream),
                cudaSuccess);
    };
    const Program program = value_of(program_with(
        name,
        {.types = same_types,
         .cuda_launcher = copy,
         .workspace_bytes = [](const CustomSignature& call) { return call.results[0].num_bytes(); },
         .capturable = capturable}));
    for (int run = 0; run < 20; ++run) {
      EXPECT_TRUE(is_identical(value_of(program.run({filled_array(kVector, run)}))[0],
                               filled_array(kVector, 3 * run + 1)));
    }
    return *calls;
  }
};

TEST_F(Launchers, AreCapturedInACudaGraph) {
  EXPECT_LE(count_calls_in_20_runs("captured", true), 12);
}

TEST_F(Launchers, AreCalledEachTimeIfTheySaySo) {
  EXPECT_EQ(count_calls_in_20_runs("direct", false), 40);
}

TEST_F(Launchers, ThatThrowFailTheRun) {
  const auto refuse = [](const CustomSignature&, const CustomBuffers&) {
    throw std::runtime_error("no licence");
  };
  const Program program =
      value_of(program_with("throws", {.types = same_types, .cuda_launcher = refuse}));
  for (int run = 0; run < 3; ++run) {
    EXPECT_TRUE(fails_with(program.run({filled_array(kVector, 0)}).status(),
                           {"custom_call 'throws'", "no licence"}));
  }
  require_ok(synchronize(cuda()));
}

TEST_F(Launchers, AWrongKernelIsAnErrorAtCompile) {
  const auto status_with = [](const std::string& name, const CudaKernel& kernel) {
    return program_with(name, {.types = same_types,
                               .cuda_kernel = [kernel](const CustomSignature&) { return kernel; }})
        .status();
  };
  const std::string source = "extern \"C\" __global__ void fine(const float*, float*) {}";
  EXPECT_TRUE(
      fails_with(status_with("typo", {source + " oops", "fine"}), {"custom_call 'typo'", "oops"}));
  EXPECT_TRUE(fails_with(status_with("misnamed", {source, "other"}), {"custom_call 'misnamed'"}));
  EXPECT_TRUE(fails_with(status_with("wide", {source, "fine", 1, 2048}), {"2048 threads"}));
  const std::string three = "extern \"C\" __global__ void fine(const float*, float*, int) {}";
  EXPECT_TRUE(fails_with(status_with("greedy", {three, "fine"}), {"must take 2 pointers"}));
  require_ok(status_with("right", {source, "fine"}));
}

}  // namespace
}  // namespace plait::test
