#include "plait/exec/cuda/libraries/cudnn/convolution.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <tuple>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/cudnn/api.h"
#include "plait/exec/cuda/libraries/cudnn/build_cache.h"
#include "plait/exec/cuda/libraries/cudnn/convolution_graph.h"
#include "plait/exec/cuda/libraries/cudnn/convolution_tuner.h"
#include "plait/exec/cuda/libraries/cudnn/engine.h"
#include "plait/exec/cuda/libraries/nvrtc/disk_cache.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/graph/core/shape.h"

namespace plait::internal::cuda {
namespace {

constexpr size_t kTunedPlans = 6;
constexpr int kTunedPlansPerFamily = 3;
constexpr size_t kRememberedChoices = 4096;

bool has_acceptable_numerics(const Engine& engine, DType dtype, const ConvolutionOptions& options) {
  const auto& notes = engine.numerical_notes;
  if (options.deterministic && notes[CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC]) return false;
  // On float32 data, tensor cores mean TF32.
  if (dtype == f32 && !options.allow_tf32 && notes[CUDNN_NUMERICAL_NOTE_TENSOR_CORE]) return false;
  return !notes[CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS] &&
         !notes[CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION] &&
         !notes[CUDNN_NUMERICAL_NOTE_FFT] && !notes[CUDNN_NUMERICAL_NOTE_WINOGRAD];
}

// cuDNN 9.19 offers family 0 for a weight gradient where it has no other that is exact and needs no
// compiling. With 2e13 products, timing it on a busy H100 had not ended after three minutes.
bool is_too_slow(const Engine& engine, const Convolution& c) {
  constexpr double kManyProducts = 1e11;
  const int64_t products_each = product(tail(c.weight, std::ssize(c.weight) - 1));
  return c.computes == ConvolutionResult::weight && engine.family == 0 &&
         static_cast<double>(product(c.output)) * static_cast<double>(products_each) >
             kManyProducts;
}

// An engine is used only if none of a lower tier builds. Compiling one at run time takes far longer
// than tuning all the others.
std::pair<bool, bool> tier(const Engine& engine) {
  return {engine.numerical_notes[CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC],
          engine.behavior_notes[CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION]};
}

// The same arguments give the same list, so a position in it names an engine.
std::vector<Engine> acceptable_engines(const Descriptor& graph, const Convolution& convolution,
                                       const ConvolutionOptions& options) {
  const Platform platform = cudnn_platform();
  std::vector<Engine> engines;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Engine& engine : suggest_engines(graph, mode)) {
      if (is_too_slow(engine, convolution)) continue;
      if (is_faulty_engine(platform, convolution, engine.family, options.deterministic)) continue;
      if (has_acceptable_numerics(engine, convolution.dtype, options)) engines.push_back(engine);
    }
  }
  std::ranges::stable_sort(engines, {}, tier);
  return engines;
}

struct Choice {
  size_t position;
  CudnnPlan plan;
};

std::optional<Choice> choose(cudnnHandle_t handle, const Convolution& convolution,
                             const ConvolutionOptions& options,
                             const std::vector<Engine>& engines) {
  // Two threads that time kernels at once spoil each other's numbers.
  static std::mutex tuning;
  const std::lock_guard lock(tuning);
  const size_t wanted = options.tune && !options.deterministic ? kTunedPlans : 1;
  for (size_t next = 0; next < engines.size();) {
    std::vector<size_t> positions;
    std::vector<CudnnPlan> plans;
    std::map<int64_t, int> plans_of_family;
    const auto current_tier = tier(engines[next]);
    for (; next < engines.size() && tier(engines[next]) == current_tier && plans.size() < wanted;
         ++next) {
      int& siblings = plans_of_family[engines[next].family];
      if (siblings == kTunedPlansPerFamily) continue;
      const std::optional<CudnnPlan> plan = build_plan(handle, engines[next]);
      if (!plan || plan->workspace_bytes > options.max_workspace_bytes) continue;
      ++siblings;
      positions.push_back(next);
      plans.push_back(*plan);
    }
    if (plans.empty()) continue;
    const std::optional<size_t> best = best_plan(
        handle, convolution, plans, options.deterministic ? Trial::untimed : Trial::timed);
    if (best) return Choice{positions[*best], plans[*best]};
  }
  return std::nullopt;
}

std::string disk_key(const Convolution& c, const ConvolutionOptions& options) {
  const Platform platform = cudnn_platform();
  int multiprocessors = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, current_device()),
        "choosing an engine");
  return absl::StrCat("convolution engine\n", platform.architecture, " ", multiprocessors, " ",
                      platform.cudnn, "\n", to_string(c), " ", static_cast<int>(c.computes), " ",
                      c.groups, bracketed(joined(c.stride, c.padding, c.dilation)),
                      options.allow_tf32 ? " tf32 " : " ", options.max_workspace_bytes);
}

// What another process has chosen by timing must still pass the test vectors.
std::optional<Choice> recall_or_choose(cudnnHandle_t handle, const Convolution& convolution,
                                       const ConvolutionOptions& options,
                                       const std::vector<Engine>& engines) {
  const std::optional<DiskCache> cache = DiskCache::for_kernels();
  if (!cache || !options.tune || options.deterministic)
    return choose(handle, convolution, options, engines);
  const std::string key = disk_key(convolution, options);
  size_t position = 0;
  if (absl::SimpleAtoi(cache->load(key).value_or(""), &position) && position < engines.size()) {
    const std::optional<CudnnPlan> plan = build_plan(handle, engines[position]);
    if (plan && plan->workspace_bytes <= options.max_workspace_bytes &&
        best_plan(handle, convolution, {&*plan, 1}, Trial::timed)) {
      return Choice{position, *plan};
    }
  }
  std::optional<Choice> choice = choose(handle, convolution, options, engines);
  if (choice) cache->store(key, absl::StrCat(choice->position));
  return choice;
}

std::optional<CudnnPlan> choose_once(cudnnHandle_t handle, const Convolution& convolution,
                                     const ConvolutionOptions& options,
                                     const std::vector<Engine>& engines) {
  using Key = std::tuple<int, Convolution, ConvolutionOptions>;
  static auto* const positions = new BuildCache<Key, size_t>(kRememberedChoices);
  const Key key = {current_device(), convolution, options};

  std::optional<Choice> choice;
  bool has_tried = false;
  const auto tune = [&]() -> std::optional<size_t> {
    has_tried = true;
    choice = recall_or_choose(handle, convolution, options, engines);
    return choice ? std::optional(choice->position) : std::nullopt;
  };
  // A failure is not remembered: it may have been for lack of memory.
  const std::optional<size_t> known = positions->get(key, tune);
  if (!has_tried) {
    if (known && *known < engines.size()) {
      if (auto plan = build_plan(handle, engines[*known])) return plan;
    }
    tune();
  }
  return choice ? std::optional(choice->plan) : std::nullopt;
}

}  // namespace

Cudnn::Cudnn() {
  // Without a device, the runtime gives the clearer error.
  int device = 0;
  check(cudaGetDevice(&device), "starting cuDNN");
  cudnnHandle_t handle = nullptr;
  check(cudnn_api().cudnnCreate(&handle), "starting cuDNN");
  handle_.reset(handle);
}

void Cudnn::Destroy::operator()(cudnnContext* handle) const { cudnn_api().cudnnDestroy(handle); }

std::optional<ConvolutionPlan> ConvolutionPlan::make(Cudnn& cudnn, const Convolution& convolution,
                                                     const ConvolutionOptions& options) {
  const std::optional<Descriptor> graph = convolution_graph(cudnn.handle(), convolution);
  if (!graph) return std::nullopt;
  const std::optional<CudnnPlan> plan = choose_once(
      cudnn.handle(), convolution, options, acceptable_engines(*graph, convolution, options));
  if (!plan) return std::nullopt;
  return ConvolutionPlan(std::make_shared<const CudnnPlan>(*plan));
}

size_t ConvolutionPlan::workspace_bytes() const { return plan_->workspace_bytes; }

void ConvolutionPlan::run(Cudnn& cudnn, void* input, void* weight, void* output, void* workspace,
                          cudaStream_t stream) const {
  execute(cudnn.handle(), *plan_, std::array{input, weight, output}, workspace, stream);
}

}  // namespace plait::internal::cuda
