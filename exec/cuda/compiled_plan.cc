#include "plait/exec/cuda/compiled_plan.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <numeric>
#include <string>
#include <thread>
#include <utility>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/cuda/fallback_log.h"
#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/exec/cuda/libraries/platform.h"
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

int64_t alignment_of(const Routine& routine, const Argument& argument) {
  const DType dtype = routine.buffers[argument.buffer].dtype;
  return std::gcd(kBufferAlignment, argument.offset * size_of(dtype));
}

// Fills a CompiledPlan's code but for the kernels, or adds to `options` what the libraries refuse.
class LibraryPlanner {
 public:
  LibraryPlanner(CompiledPlan& compiled, PlanOptions& options, bool allow_tf32)
      : compiled_(compiled), options_(options), allow_tf32_(allow_tf32) {}

  // Returns whether every step has its code.
  bool run() {
    const PlanOptions before = options_;
    compiled_.code.clear();
    compiled_.workspace_bytes = 0;
    compiled_.calls_must_not_overlap = false;
    start_attention_plans();
    for_each_step(compiled_.plan, [this](const Routine& routine, const Step& step) {
      poll_interrupt();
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
        before.refused_attentions == options_.refused_attentions &&
        before.refused_matmuls == options_.refused_matmuls) {
      fail_internal("the planner kept a call that a library refuses.");
    }
    return is_complete_;
  }

 private:
  Cudnn& cudnn() { return compiled_.cudnn ? *compiled_.cudnn : compiled_.cudnn.emplace(); }

  // cuDNN compiles a kernel for each, which takes about a second.
  void start_attention_plans() {
    const int device = current_device();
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
    compiled_.calls_must_not_overlap =
        has_fault(cublas_platform(), Fault::concurrent_tensor_memory);
    compiled_.workspace_bytes = std::max(compiled_.workspace_bytes, call->workspace_bytes());
    return true;
  }

  void add(const Gemm& gemm, const Routine& routine, const std::vector<Argument>& arguments) {
    std::optional<GemmPlan> plan;
    try {
      plan.emplace(gemm, GemmOptions{.allow_tf32 = allow_tf32_,
                                     .deterministic = options_.deterministic,
                                     .lhs_alignment = alignment_of(routine, arguments[0]),
                                     .rhs_alignment = alignment_of(routine, arguments[1]),
                                     .result_alignment = alignment_of(routine, arguments[2])});
    } catch (const Error& error) {
      if (error.code() != absl::StatusCode::kUnimplemented) throw;
      log_fallback((gemm.adds_bias ? "a bias is added separately: " : "a product is generated: ") +
                   std::string(error.what()));
      options_.refused_matmuls.insert(sizes_of(gemm));
    }
    use(plan);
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
                  const std::vector<std::string>& images) {
  for (const std::string& image : images) compiled.modules.emplace_back(image);
  for_each_step(compiled.plan, [&](const Routine&, const Step& step) {
    const std::optional<CudaLaunch>& launch = source.launches[step.id];
    if (!launch) return;
    cudaKernel_t kernel = compiled.modules[launch->module].load(launch->name, launch->shared_bytes);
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
    // A plan with no kernels of its own does without NVRTC.
    Compilation compilation(source.modules,
                            source.modules.empty()
                                ? CompileTarget()
                                : target_for(context.compute_capability(), known_architectures()));
    if (LibraryPlanner(compiled, plan_options, options.allow_tf32).run()) {
      load_kernels(compiled, source, compilation.finish());
      return compiled;
    }
  }
}

}  // namespace plait::internal::cuda
