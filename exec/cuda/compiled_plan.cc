#include "plait/exec/cuda/compiled_plan.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/cuda/compilation.h"
#include "plait/exec/cuda/gemm_tuner.h"
#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/exec/plan/budget.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/interrupt.h"

namespace plait::internal::cuda {
namespace {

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
    if (step.as<CustomCall>() == nullptr && step.as<Fft>() == nullptr) {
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

void add_refusals(std::set<LibraryCall> refused, PlanOptions& options) {
  const size_t known = options.refused.size();
  options.refused.merge(refused);
  if (options.refused.size() == known) {
    fail_internal("the planner kept a call that a library refuses.");
  }
}

void load_kernels(CompiledPlan& compiled, const CudaSource& source,
                  const Compilation& compilation) {
  for (const std::string& text : source.modules) {
    compiled.modules.emplace_back(compilation.image_of(text));
  }
  for_each_step(compiled.plan, [&](const Routine&, const Step& step) {
    const std::optional<CudaLaunch>& launch = source.launches[step.id];
    if (!launch) return;
    cudaKernel_t kernel = compiled.modules[launch->module].load(launch->name, launch->shared_bytes);
    compiled.code[step.id] = LoadedKernel{
        kernel, *launch, step.as<Kernel>() != nullptr && takes_error_record(*step.as<Kernel>())};
  });
}

}  // namespace

CompiledPlan compile_plan(const Context& context, const Graph& graph,
                          const CompileOptions& options) {
  PlanOptions plan_options = plan_options_for(graph, options, context.target());
  CompiledPlan compiled;
  Compilation compilation(context.target().architecture);
  const Plan nothing;
  bool tunes = true;
  while (true) {
    compiled.plan = plan_for_budget(graph, plan_options);
    if (!fits_budget(compiled.plan, plan_options)) {
      // The need that the error names must work as a budget. So it may not depend on timings, and
      // must allow for what the libraries refuse.
      tunes = false;
      if (!std::exchange(plan_options.tile_widths, {}).empty()) continue;
      std::set<LibraryCall> refused = prepare_calls(compiled, plan_options);
      if (refused.empty()) check_budget(compiled.plan, plan_options);
      add_refusals(std::move(refused), plan_options);
      continue;
    }
    GemmTuner tuner(tunes ? compiled.plan : nothing, plan_options);
    if (tuner.changes_the_plan()) continue;
    const CudaSource source = generate_cuda_source(compiled.plan);
    const CudaSource trial_source = generate_cuda_source(tuner.trials());
    compilation.start(trial_source.modules);
    compilation.start(source.modules);
    std::set<LibraryCall> refused = prepare_calls(compiled, plan_options);
    if (refused.empty() && !tuner.trials().steps.empty()) {
      CompiledPlan trials{tuner.trials()};
      prepare_calls(trials, plan_options);
      load_kernels(trials, trial_source, compilation);
      tuner.time(context, trials, options);
      if (tuner.changes_the_plan()) continue;
    }
    if (refused.empty()) {
      load_kernels(compiled, source, compilation);
      return compiled;
    }
    add_refusals(std::move(refused), plan_options);
  }
}

}  // namespace plait::internal::cuda
