// Plans the workloads at full size for each named GPU, and compiles their kernels for it.
#include <gtest/gtest.h>

#include <string>
#include <tuple>

#include "plait/exec/plan/plan.h"
#include "plait/tests/support/cuda_kernels.h"
#include "plait/tests/support/status.h"
#include "plait/tools/benchmark/workloads.h"

namespace plait::benchmark {
namespace {

class Targets : public ::testing::TestWithParam<std::tuple<Workload, internal::Target>> {};

TEST_P(Targets, PlanAndCompile) {
  const auto& [workload, gpu] = GetParam();
  const Graph graph = test::value_of(workload.capture({}));
  const internal::PlanOptions options = {.target = gpu, .relaxed = true, .verify = true};
  if (test::has_nvrtc()) {
    EXPECT_TRUE(test::cuda_kernels_compile(graph, options));
  } else {
    EXPECT_FALSE(internal::make_plan(graph, options).steps.empty());
  }
}

INSTANTIATE_TEST_SUITE_P(All, Targets,
                         ::testing::Combine(::testing::ValuesIn(workloads()),
                                            ::testing::ValuesIn(internal::named_gpus().begin(),
                                                                internal::named_gpus().end())),
                         [](const auto& test) {
                           return std::get<0>(test.param).name + "_on_" +
                                  std::string(std::get<1>(test.param).name);
                         });

}  // namespace
}  // namespace plait::benchmark
