#include "plait/tests/support/cuda_kernels.h"

#include <exception>
#include <string>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/plan/ir/plan.h"

#ifdef PLAIT_TEST_HAS_NVRTC
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#endif

namespace plait::test {
namespace {

#ifdef PLAIT_TEST_HAS_NVRTC
constexpr bool kHasNvrtc = true;
std::string compile_for_h100(const std::string& source) {
  return internal::cuda::compile_cubin(source, 90);
}
#else
constexpr bool kHasNvrtc = false;
std::string compile_for_h100(const std::string& /*source*/) { return ""; }
#endif

}  // namespace

bool has_nvrtc() { return kHasNvrtc; }

::testing::AssertionResult cuda_kernels_compile(const Graph& graph, bool fuse) {
  try {
    const internal::Plan plan = internal::make_plan(graph, {.for_cuda = true, .fuse = fuse});
    for (const std::string& module : internal::generate_cuda_source(plan).modules) {
      if (compile_for_h100(module).empty()) return ::testing::AssertionFailure() << "no cubin";
    }
  } catch (const std::exception& error) {
    return ::testing::AssertionFailure() << error.what();
  }
  return ::testing::AssertionSuccess();
}

}  // namespace plait::test
