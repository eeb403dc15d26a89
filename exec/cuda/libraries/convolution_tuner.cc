#include "plait/exec/cuda/libraries/convolution_tuner.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/stopwatch.h"
#include "plait/graph/error.h"

namespace plait::internal::cuda {
namespace {

// A later plan must win by this much, so that noise seldom changes the choice between processes.
constexpr float kWinningRatio = 0.97f;

// Repeated, this byte is an ordinary number in every float type. Zeros run unrealistically fast.
constexpr int kFillByte = 0x2e;

size_t aligned_bytes(DType dtype, const Shape& shape) {
  return (TensorType{dtype, shape}.num_bytes() + 255) / 256 * 256;
}

}  // namespace

std::optional<size_t> fastest_plan(cudnnHandle_t handle, const Convolution& convolution,
                                   std::span<const CudnnPlan> plans) {
  const size_t weight_at = aligned_bytes(convolution.dtype, convolution.input);
  const size_t output_at = weight_at + aligned_bytes(convolution.dtype, convolution.weight);
  const size_t workspace_at = output_at + aligned_bytes(convolution.dtype, convolution.output);
  const size_t workspace_bytes =
      std::ranges::max_element(plans, {}, &CudnnPlan::workspace_bytes)->workspace_bytes;

  void* memory = nullptr;
  const cudaError_t allocation = cudaMalloc(&memory, workspace_at + workspace_bytes);
  if (allocation == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return 0;
  }
  check(allocation, "allocating memory to tune a convolution");
  const absl::Cleanup release = [&] {
    cudnn_api().cudnnSetStream(handle, nullptr);  // The stopwatch's stream is gone.
    cudaFree(memory);
  };
  const auto fill_scratch = [&] {
    check(cudaMemsetAsync(memory, kFillByte, workspace_at, cudaStreamPerThread),
          "tuning a convolution");
    check(cudaStreamSynchronize(cudaStreamPerThread), "tuning a convolution");
  };
  fill_scratch();

  char* const scratch = static_cast<char*>(memory);
  const std::array<void*, 3> tensors = {scratch, scratch + weight_at, scratch + output_at};
  std::optional<size_t> best;
  float best_time = std::numeric_limits<float>::infinity();
  for (size_t i = 0; i < plans.size(); ++i) {
    try {
      const float time = time_on_device([&](cudaStream_t stream) {
        execute(handle, plans[i], tensors, scratch + workspace_at, stream);
      });
      if (time < best_time * kWinningRatio) {
        best = i;
        best_time = time;
      }
    } catch (const Error&) {
      // An engine may refuse only at launch, or under capture. Go on, unless it left the device
      // unusable, in which case this throws.
      fill_scratch();
    }
  }
  return best;
}

}  // namespace plait::internal::cuda
