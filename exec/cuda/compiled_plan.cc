#include "plait/exec/cuda/compiled_plan.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <numeric>
#include <string>
#include <thread>
#include <utility>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/cuda/fallback_log.h"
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

int64_t alignment_of(const Routine& routine, const Argument& argument) {
  const DType dtype = routine.buffers[argument.buffer].dtype;
  return std::gcd(kBufferAlignment, argument.offset * size_of(dtype));
}

// Fills a CompiledPlan's code but for the kernels, or adds to `options` what cuDNN refuses.
class LibraryPlanner {
 public:
  LibraryPlanner(CompiledPlan& compiled, PlanOptions& options, bool allow_tf32)
      : compiled_(compiled), options_(options), allow_tf32_(allow_tf32) {}

  // Returns whether every step has its code.
  bool run() {
    const PlanOptions before = options_;
    compiled_.code.clear();
    compiled_.workspace_bytes = 0;
    start_attention_plans();
    for_each_step(compiled_.plan, [this](const Routine& routine, const Step& step) {
      compiled_.code.emplace_back(LoadedKernel());
      if (const auto* gemm = std::get_if<Gemm>(&step.work)) add(*gemm, routine, step.arguments);
      if (const auto* convolution = std::get_if<Convolution>(&step.work)) add(*convolution);
      if (const auto* attention = std::get_if<Attention>(&step.work)) add(*attention);
    });
    if (compiled_.cudnn) {
      static std::once_flag once;
      std::call_once(once, watch_for_exit);
    }
    if (!is_complete_ && before.refused_convolutions == options_.refused_convolutions &&
        before.refused_attentions == options_.refused_attentions) {
      fail_internal("the planner kept a call that cuDNN refuses.");
    }
    return is_complete_;
  }

 private:
  Cudnn& cudnn() { return compiled_.cudnn ? *compiled_.cudnn : compiled_.cudnn.emplace(); }

  // cuDNN compiles a kernel for each, which takes about a second.
  void start_attention_plans() {
    int device = 0;
    check(cudaGetDevice(&device), "planning attention");
    for_each_step(compiled_.plan, [&](const Routine&, const Step& step) {
      const auto* call = std::get_if<Attention>(&step.work);
      if (call == nullptr || attentions_.contains(*call)) return;
      const bool has_room = attentions_.size() < std::thread::hardware_concurrency();
      attentions_[*call] = std::async(has_room ? std::launch::async : std::launch::deferred,
                                      [device, call, &library = cudnn()] {
                                        const DeviceScope scope(device);
                                        return AttentionPlan::make(library, *call);
                                      });
    });
  }

  template <class Call>
  bool use(const std::optional<Call>& call) {
    is_complete_ = is_complete_ && call.has_value();
    if (!call) return false;
    compiled_.code.back() = *call;
    compiled_.workspace_bytes = std::max(compiled_.workspace_bytes, call->workspace_bytes());
    return true;
  }

  void add(const Gemm& gemm, const Routine& routine, const std::vector<Argument>& arguments) {
    use<GemmPlan>(GemmPlan(gemm, {.allow_tf32 = allow_tf32_,
                                  .deterministic = options_.deterministic,
                                  .lhs_alignment = alignment_of(routine, arguments[0]),
                                  .rhs_alignment = alignment_of(routine, arguments[1]),
                                  .result_alignment = alignment_of(routine, arguments[2])}));
  }

  void add(const Convolution& call) {
    const auto [entry, is_new] = convolutions_.try_emplace(call);
    if (is_new) {
      entry->second = ConvolutionPlan::make(
          cudnn(), call, {.allow_tf32 = allow_tf32_, .deterministic = options_.deterministic});
    }
    if (use(entry->second)) return;
    log_fallback("a convolution is unfolded: cuDNN has no exact engine for " +
                 bracketed(call.input) + " * " + bracketed(call.weight));
    options_.refused_convolutions.insert(call);
  }

  void add(Attention call) {
    if (use(attentions_.at(call).get())) return;
    log_fallback("attention is decomposed: " + AttentionPlan::refusal(cudnn(), call));
    for (HeadStrides* strides :
         {&call.query, &call.key, &call.value, &call.output, &call.query_gradient,
          &call.key_gradient, &call.value_gradient, &call.output_gradient}) {
      *strides = {};
    }
    options_.refused_attentions.insert(call);
  }

  CompiledPlan& compiled_;
  PlanOptions& options_;
  bool allow_tf32_;
  bool is_complete_ = true;
  std::map<Convolution, std::optional<ConvolutionPlan>> convolutions_;
  std::map<Attention, std::shared_future<std::optional<AttentionPlan>>> attentions_;
};

void load_kernels(CompiledPlan& compiled, const CudaSource& source,
                  const std::vector<std::string>& cubins) {
  for (const std::string& cubin : cubins) {
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "loading generated kernels");
    compiled.modules.emplace_back(library);
  }
  for_each_step(compiled.plan, [&](const Routine&, const Step& step) {
    const std::optional<CudaLaunch>& launch = source.launches[step.id];
    if (!launch) return;
    cudaKernel_t kernel = nullptr;
    check(
        cudaLibraryGetKernel(&kernel, compiled.modules[launch->module].get(), launch->name.c_str()),
        "finding a generated kernel");
    // Loads it now. Left to its first launch, that could fail with half of a run queued.
    cudaFuncAttributes attributes = {};
    check(cudaFuncGetAttributes(&attributes, kernel), "loading a generated kernel");
    if (launch->shared_bytes > 0) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(launch->shared_bytes)),
            "giving a kernel its shared memory");
    }
    compiled.code[step.id] =
        LoadedKernel{kernel, launch->blocks, launch->threads, launch->shared_bytes,
                     takes_error_record(std::get<Kernel>(step.work))};
  });
}

}  // namespace

CompiledPlan compile_plan(const Context& context, const Graph& graph,
                          const CompileOptions& options) {
  PlanOptions plan_options = plan_options_for(graph, options);
  // Product kernels need the tensor cores of Ampere.
  if (context.compute_capability() < 80) plan_options.optimizations.tiled_products = false;
  CompiledPlan compiled;
  while (true) {
    compiled.plan = make_plan(graph, plan_options);
    const CudaSource source = generate_cuda_source(compiled.plan);
    CubinCompilation compilation(source.modules, context.compute_capability());
    if (LibraryPlanner(compiled, plan_options, options.allow_tf32).run()) {
      load_kernels(compiled, source, compilation.finish());
      return compiled;
    }
  }
}

}  // namespace plait::internal::cuda
