#include "plait/tests/support/cuda_kernels.h"

#include <exception>
#include <string>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/plan/plan.h"

#ifdef PLAIT_TEST_HAS_NVRTC
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#endif

namespace plait::test {
namespace {

#ifdef PLAIT_TEST_HAS_NVRTC
constexpr bool kHasNvrtc = true;
std::string compile_for(const std::string& source, int architecture) {
  namespace cuda = internal::cuda;
  return cuda::compile_module(source, cuda::target_for(architecture, cuda::known_architectures()));
}
#else
constexpr bool kHasNvrtc = false;
std::string compile_for(const std::string& /*source*/, int /*architecture*/) { return ""; }
#endif

}  // namespace

bool has_nvrtc() { return kHasNvrtc; }

::testing::AssertionResult cuda_kernels_compile(const Graph& graph, bool fuse) {
  return cuda_kernels_compile(graph, {.target = internal::kH100, .fuse = fuse});
}

::testing::AssertionResult cuda_kernels_compile(const Graph& graph,
                                                const internal::PlanOptions& options) {
  try {
    const internal::Plan plan = internal::make_plan(graph, options);
    for (const std::string& module : internal::generate_cuda_source(plan).modules) {
      if (compile_for(module, options.target.architecture).empty())
        return ::testing::AssertionFailure() << "no cubin";
    }
  } catch (const std::exception& error) {
    return ::testing::AssertionFailure() << error.what();
  }
  return ::testing::AssertionSuccess();
}

}  // namespace plait::test
