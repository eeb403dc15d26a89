#include "plait/exec/cuda/compiled_plan.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/cuda/libraries/nvrtc.h"
#include "plait/graph/fail.h"

namespace plait::internal::cuda {
namespace {

// Runs NVRTC in the background. `sources` must outlive it.
class CubinCompilation {
 public:
  CubinCompilation(const std::vector<std::string>& sources, int compute_capability)
      : cubins_(sources.size()) {
    const size_t cores = std::max(1U, std::thread::hardware_concurrency());
    while (workers_.size() < std::min(cores, sources.size())) {
      workers_.push_back(std::async(std::launch::async, [this, &sources, compute_capability] {
        for (size_t i = next_++; i < sources.size(); i = next_++) {
          cubins_[i] = compile_cubin(sources[i], compute_capability);
        }
      }));
    }
  }
  CubinCompilation(const CubinCompilation&) = delete;
  CubinCompilation& operator=(const CubinCompilation&) = delete;
  // Drops what has not begun. The futures wait for the rest.
  ~CubinCompilation() { next_ = cubins_.size(); }

  const std::vector<std::string>& finish() {
    for (std::future<void>& worker : workers_) worker.get();
    return cubins_;
  }

 private:
  std::vector<std::string> cubins_;
  std::atomic<size_t> next_ = 0;
  std::vector<std::future<void>> workers_;
};

int64_t alignment_of(const Plan& plan, const Argument& argument) {
  return std::gcd(kBufferAlignment, argument.offset * size_of(plan.buffers[argument.buffer].dtype));
}

GemmPlan plan_gemm(const Plan& plan, const Step& step, bool allow_tf32) {
  return GemmPlan(std::get<Gemm>(step.work),
                  {.allow_tf32 = allow_tf32,
                   .lhs_alignment = alignment_of(plan, step.arguments[0]),
                   .rhs_alignment = alignment_of(plan, step.arguments[1]),
                   .result_alignment = alignment_of(plan, step.arguments[2])});
}

// Fills `compiled.code` but for the kernels, unless it returns convolutions that cuDNN refuses.
std::set<Convolution> plan_library_calls(CompiledPlan& compiled, bool allow_tf32) {
  std::map<Convolution, std::optional<ConvolutionPlan>> convolutions;
  std::set<Convolution> refused;
  compiled.code.clear();
  compiled.workspace_bytes = 0;
  const auto add = [&](const auto& call) {
    compiled.code.emplace_back(call);
    compiled.workspace_bytes = std::max(compiled.workspace_bytes, call.workspace_bytes());
  };
  for (const Step& step : compiled.plan.steps) {
    if (const auto* convolution = std::get_if<Convolution>(&step.work)) {
      if (!compiled.cudnn) compiled.cudnn.emplace();
      const auto [entry, is_new] = convolutions.try_emplace(*convolution);
      std::optional<ConvolutionPlan>& call = entry->second;
      if (is_new) {
        call = ConvolutionPlan::make(*compiled.cudnn, *convolution, {.allow_tf32 = allow_tf32});
      }
      if (call) {
        add(*call);
      } else {
        refused.insert(*convolution);
      }
    } else if (std::holds_alternative<Gemm>(step.work)) {
      add(plan_gemm(compiled.plan, step, allow_tf32));
    } else {
      compiled.code.emplace_back(LoadedKernel());
    }
  }
  if (compiled.cudnn) {
    static std::once_flag once;
    std::call_once(once, watch_for_exit);
  }
  return refused;
}

void load_kernels(CompiledPlan& compiled, const CudaSource& source,
                  const std::vector<std::string>& cubins) {
  for (const std::string& cubin : cubins) {
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "loading generated kernels");
    compiled.modules.emplace_back(library);
  }
  for (size_t i = 0; i < compiled.code.size(); ++i) {
    const std::optional<CudaLaunch>& launch = source.launches[i];
    if (!launch) continue;
    cudaKernel_t kernel = nullptr;
    check(
        cudaLibraryGetKernel(&kernel, compiled.modules[launch->module].get(), launch->name.c_str()),
        "finding a generated kernel");
    compiled.code[i] = LoadedKernel{kernel, launch->blocks, launch->threads,
                                    std::get<Kernel>(compiled.plan.steps[i].work).checks_indices()};
  }
}

}  // namespace

CompiledPlan compile_plan(const Context& context, const Graph& graph,
                          const CompileOptions& options) {
  PlanOptions plan_options = {
      .for_cuda = true, .relaxed = options.numerics == Numerics::relaxed, .fuse = options.fuse};
  CompiledPlan compiled;
  while (true) {
    compiled.plan = make_plan(graph, plan_options);
    const CudaSource source = generate_cuda_source(compiled.plan);
    CubinCompilation compilation(source.modules, context.compute_capability());
    std::set<Convolution> refused = plan_library_calls(compiled, options.allow_tf32);
    if (refused.empty()) {
      load_kernels(compiled, source, compilation.finish());
      return compiled;
    }
    plan_options.refused_convolutions.merge(refused);
    // `merge` leaves behind what was known already.
    if (!refused.empty()) fail_internal("the planner kept a convolution that cuDNN refuses.");
  }
}

}  // namespace plait::internal::cuda
