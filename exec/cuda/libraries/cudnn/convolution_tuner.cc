#include "plait/exec/cuda/libraries/cudnn/convolution_tuner.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/cudnn/test_vectors.h"
#include "plait/exec/cuda/libraries/stopwatch.h"
#include "plait/graph/core/error.h"

namespace plait::internal::cuda {
namespace {

constexpr char kWhat[] = "trying a convolution";

// A later plan must win by this much, so that noise seldom changes the choice between processes.
constexpr float kWinningRatio = 0.97f;

using Memory = std::shared_ptr<void>;

Memory allocate(size_t bytes) {
  void* memory = nullptr;
  if (bytes > 0) check(cudaMalloc(&memory, bytes), kWhat);
  return Memory(memory, cudaFree);
}

// Not on the legacy stream, which would disturb a capture in another thread.
template <class Element>
void copy(Element* to, const Element* from, size_t count) {
  check(cudaMemcpyAsync(to, from, count * sizeof(Element), cudaMemcpyDefault, cudaStreamPerThread),
        kWhat);
  check(cudaStreamSynchronize(cudaStreamPerThread), kWhat);
}

// A convolution's three tensors on the device, holding test vectors.
template <class Element>
class Scratch {
 public:
  Scratch(const Convolution& c, TestVectors vectors)
      : vectors_(std::move(vectors)),
        counts_{count(c.input), count(c.weight), count(c.output)},
        result_(c.computes == ConvolutionResult::input    ? 0
                : c.computes == ConvolutionResult::weight ? 1
                                                          : 2) {
    for (size_t i = 0; i < memory_.size(); ++i) {
      memory_[i] = allocate(counts_[i] * sizeof(Element));
      if (i != result_) fill(i);
    }
  }

  std::array<void*, 3> tensors() const { return {data(0), data(1), data(2)}; }

  // Fills it with NaN, so that a plan cannot pass on what the one before it wrote.
  void clear_result() const {
    check(cudaMemsetAsync(data(result_), 0xff, counts_[result_] * sizeof(Element),
                          cudaStreamPerThread),
          kWhat);
    check(cudaStreamSynchronize(cudaStreamPerThread), kWhat);
  }

  bool result_is_correct() const {
    return std::ranges::all_of(vectors_.answers, [&](const TestVectors::Answer& answer) {
      Element actual = {};
      copy(&actual, data(result_) + answer.index, 1);
      return static_cast<float>(actual) == static_cast<float>(static_cast<Element>(answer.value));
    });
  }

 private:
  static size_t count(const Shape& shape) { return TensorType{f32, shape}.num_elements(); }

  Element* data(size_t i) const { return static_cast<Element*>(memory_[i].get()); }

  void fill(size_t i) const {
    const std::vector<Element> pattern(vectors_.patterns[i].begin(), vectors_.patterns[i].end());
    copy(data(i), pattern.data(), std::min(pattern.size(), counts_[i]));
    for (size_t filled = pattern.size(); filled < counts_[i]; filled *= 2) {
      copy(data(i) + filled, data(i), std::min(filled, counts_[i] - filled));
    }
  }

  TestVectors vectors_;
  std::array<size_t, 3> counts_;
  size_t result_;
  std::array<Memory, 3> memory_;
};

// Empty if the plan fails: an engine may refuse only at launch or under capture, and its workspace
// may not fit. If it broke the device, the caller's next use of it throws.
std::optional<float> time_plan(cudnnHandle_t handle, const CudnnPlan& plan,
                               const std::array<void*, 3>& tensors, Trial trial) {
  // The stopwatch's stream does not outlive it.
  const absl::Cleanup forget_stream = [&] { cudnn_api().cudnnSetStream(handle, nullptr); };
  try {
    const Memory workspace = allocate(plan.workspace_bytes);
    const auto launch = [&](cudaStream_t stream) {
      execute(handle, plan, tensors, workspace.get(), stream);
    };
    if (trial == Trial::timed) return time_on_device(launch);
    launch(cudaStreamPerThread);
    check(cudaStreamSynchronize(cudaStreamPerThread), kWhat);
    return 0;  // No later plan can beat it.
  } catch (const Error& error) {
    if (trial == Trial::untimed && error.code() == absl::StatusCode::kResourceExhausted) throw;
    return std::nullopt;
  }
}

template <class Element>
std::optional<size_t> best_plan_for(cudnnHandle_t handle, const Convolution& convolution,
                                    std::span<const CudnnPlan> plans, Trial trial) {
  std::vector<Scratch<Element>> trials;
  trials.emplace_back(convolution, test_vectors(convolution));
  if (is_half(convolution.dtype) && convolution.computes == ConvolutionResult::weight) {
    trials.emplace_back(convolution, test_vectors_with_ties(convolution));
  }
  std::optional<size_t> best;
  float best_time = std::numeric_limits<float>::infinity();
  for (size_t i = 0; i < plans.size(); ++i) {
    std::optional<float> time;
    const auto is_fast_and_right = [&](const Scratch<Element>& scratch) {
      scratch.clear_result();
      time = time_plan(handle, plans[i], scratch.tensors(), trial);
      return time && *time < best_time * kWinningRatio && scratch.result_is_correct();
    };
    if (std::ranges::all_of(trials, is_fast_and_right)) {
      best = i;
      best_time = *time;
    }
  }
  return best;
}

}  // namespace

std::optional<size_t> best_plan(cudnnHandle_t handle, const Convolution& convolution,
                                std::span<const CudnnPlan> plans, Trial trial) {
  if (convolution.dtype == f16) return best_plan_for<__half>(handle, convolution, plans, trial);
  if (convolution.dtype == bf16)
    return best_plan_for<__nv_bfloat16>(handle, convolution, plans, trial);
  return best_plan_for<float>(handle, convolution, plans, trial);
}

}  // namespace plait::internal::cuda
