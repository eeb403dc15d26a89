#include "plait/exec/cuda/compiled_plan.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/exec/plan/plan.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/interrupt.h"

namespace plait::internal::cuda {
namespace {

constexpr std::chrono::milliseconds kPollingInterval(50);

// Runs NVRTC in the background. `sources` must outlive it.
class Compilation {
 public:
  Compilation(const std::vector<std::string>& sources, CompileTarget target)
      : images_(sources.size()) {
    const size_t cores = std::max(1U, std::thread::hardware_concurrency());
    while (workers_.size() < std::min(cores, sources.size())) {
      workers_.push_back(std::async(std::launch::async, [this, &sources, target] {
        for (size_t i = next_++; i < sources.size(); i = next_++) {
          images_[i] = compile_module(sources[i], target);
        }
      }));
    }
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  // Drops what has not begun. The futures wait for the rest.
  ~Compilation() { next_ = images_.size(); }

  const std::vector<std::string>& finish() {
    for (std::future<void>& worker : workers_) {
      while (worker.wait_for(kPollingInterval) != std::future_status::ready) poll_interrupt();
      worker.get();
    }
    return images_;
  }

 private:
  std::vector<std::string> images_;
  std::atomic<size_t> next_ = 0;
  std::vector<std::future<void>> workers_;
};

// Fills a CompiledPlan's code but for the kernels. Returns what the libraries refuse.
std::set<LibraryCall> prepare_calls(CompiledPlan& compiled, const PlanOptions& options) {
  compiled.code.clear();
  compiled.workspace_bytes = 0;
  compiled.calls_must_not_overlap = false;
  std::set<LibraryCall> refused;
  CallPreparer preparer(compiled.plan, options, compiled.cudnn);
  for_each_step(compiled.plan, [&](const Routine& routine, const Step& step) {
    poll_interrupt();
    CompiledPlan::Code& code = compiled.code.emplace_back();
    const auto* call = step.as<LibraryCall>();
    if (call == nullptr || is_generated(step)) return;
    std::optional<PreparedCall> prepared = preparer.prepare(routine, step);
    if (!prepared) {
      refused.insert(without_layouts(*call));
      return;
    }
    if (step.as<CustomCall>() == nullptr) {
      compiled.calls_must_not_overlap =
          has_fault(cublas_platform(), Fault::concurrent_tensor_memory);
    }
    compiled.capturable = compiled.capturable && prepared->capturable;
    compiled.workspace_bytes = std::max(compiled.workspace_bytes, prepared->workspace_bytes);
    code = *std::move(prepared);
  });
  if (compiled.cudnn) {
    static std::once_flag once;
    std::call_once(once, watch_for_exit);
  }
  return refused;
}

void load_kernels(CompiledPlan& compiled, const CudaSource& source,
                  const std::vector<std::string>& images) {
  for (const std::string& image : images) compiled.modules.emplace_back(image);
  for_each_step(compiled.plan, [&](const Routine&, const Step& step) {
    const std::optional<CudaLaunch>& launch = source.launches[step.id];
    if (!launch) return;
    cudaKernel_t kernel = compiled.modules[launch->module].load(launch->name, launch->shared_bytes);
    compiled.code[step.id] =
        LoadedKernel{kernel, launch->blocks, launch->threads, launch->shared_bytes,
                     step.as<Kernel>() != nullptr && takes_error_record(*step.as<Kernel>())};
  });
}

}  // namespace

CompiledPlan compile_plan(const Context& context, const Graph& graph,
                          const CompileOptions& options) {
  PlanOptions plan_options = plan_options_for(graph, options, context.target());
  CompiledPlan compiled;
  while (true) {
    compiled.plan = make_plan(graph, plan_options);
    const CudaSource source = generate_cuda_source(compiled.plan);
    // A plan with no kernels of its own does without NVRTC.
    Compilation compilation(source.modules,
                            source.modules.empty()
                                ? CompileTarget()
                                : target_for(context.target().architecture, known_architectures()));
    std::set<LibraryCall> refused = prepare_calls(compiled, plan_options);
    if (refused.empty()) {
      load_kernels(compiled, source, compilation.finish());
      return compiled;
    }
    const size_t known = plan_options.refused.size();
    plan_options.refused.merge(refused);
    if (plan_options.refused.size() == known) {
      fail_internal("the planner kept a call that a library refuses.");
    }
  }
}

}  // namespace plait::internal::cuda
