// Depthwise convolutions are stencils. cuDNN runs those with large windows as dense ones.
#include "plait/exec/plan/lower/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {

bool suits_depthwise_kernel(const Convolution& call, const Target& target) {
  constexpr int64_t kMaxTaps = 81;  // which a thread keeps in registers
  constexpr int64_t kMaxStride = 4;
  return target.is_gpu() && call.dtype != f64 && call.stride.size() == 2 && call.groups > 1 &&
         call.input[1] == call.groups && call.output[1] == call.groups &&
         product(tail(call.weight, 2)) <= kMaxTaps && std::ranges::max(call.stride) <= kMaxStride;
}

Tensor record_depthwise(const Convolution& call, const Tensors& operands, const Target& target) {
  const Ints channels_last = {0, 2, 3, 1};
  const int64_t channels = call.groups;
  const Shape window = joined(tail(call.weight, 2), {channels});
  const auto kernel = [&](const char* computes, const Tensor& second, const TensorType& result) {
    return record_builtin("depthwise", {transpose(operands[0], channels_last), second}, result,
                          {{"computes", computes},
                           {"dilation", call.dilation},
                           {"padding", call.padding},
                           {"stride", call.stride}});
  };
  if (call.computes == ConvolutionResult::weight) {
    // About as many sums as the GPU holds in registers at once, and each of many terms.
    constexpr int64_t kSumsPerMultiprocessor = 384 * 49;
    constexpr int64_t kLeastTerms = 49;
    const int64_t parts =
        std::clamp<int64_t>(target.multiprocessors * kSumsPerMultiprocessor / product(window), 1,
                            ceil_div(product(call.output) / channels, kLeastTerms));
    const Tensor terms =
        kernel("weight", transpose(operands[1], channels_last), {f32, joined({parts}, window)});
    return reshape(move_axis(converted(sum(terms, 0), call.dtype), 2, 0), call.weight);
  }
  const bool gives_input = call.computes == ConvolutionResult::input;
  const Tensor result =
      kernel(gives_input ? "input" : "output", reshape(move_axis(operands[1], 0, 3), window),
             {call.dtype, picked(gives_input ? call.input : call.output, channels_last)});
  return transpose(result, inverse_permutation(channels_last));
}

}  // namespace plait::internal
