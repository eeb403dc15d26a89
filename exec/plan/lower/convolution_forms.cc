// Padding is zeros in both factors, so that an infinity in the input reaches no further results.
#include "plait/exec/plan/lower/convolution_forms.h"

#include <algorithm>
#include <bit>

#include "plait/exec/plan/ir/cost.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

constexpr int64_t kFewChannels = 8;

// With `size` elements in each of the `groups` parts of an axis.
Tensor with_group_size(const Tensor& x, int64_t axis, int64_t groups, int64_t size) {
  Shape shape = x.shape();
  shape[axis] /= groups;
  const Tensor resized = with_axis_size(reshape(x, inserted(shape, axis, groups)), axis + 1, size);
  shape[axis] = groups * size;
  return reshape(resized, shape);
}

// The copies cost a launch, which a small convolution does not win back.
bool is_large(const Geometry& g, DType dtype, const Target& target) {
  const Gemm work{.dtype = dtype,
                  .result_dtype = dtype,
                  .m = product(g.output),
                  .k = product(g.weight) / g.weight[0]};
  constexpr double kEfficiencyOfSlowKernels = 0.03;
  return target.is_ampere_or_later() && is_half(dtype) && g.batch == 1 &&
         arithmetic_seconds(work, kEfficiencyOfSlowKernels, target) > 4 * kLaunchSeconds;
}

// Empty if cuDNN does not take it.
std::optional<Tensor> call_cudnn(Op op, const Tensors& operands, const Attributes& attributes,
                                 const PlanOptions& options) {
  const Types types = {operands[0].type(), operands[1].type()};
  const TensorType result = infer_types(op, types, attributes)[0];
  if (!options.can_call(describe_convolution(op, attributes, types, result))) return std::nullopt;
  return record(op, {operands[0], operands[1]}, attributes);
}

}  // namespace

std::optional<Tensor> as_pointwise_matmul(const Node& node, const Tensors& operands,
                                          const Geometry& g, const PlanOptions& options) {
  const bool is_forward = node.op == Op::convolution;
  const Shape& result = is_forward ? g.output : g.input;
  const DType dtype = operands[0].dtype();
  const Gemm gemm{.dtype = dtype,
                  .result_dtype = dtype,
                  .m = product(without(result, {1})),
                  .n = result[1],
                  .k = g.weight[is_forward ? 1 : 0]};
  if (node.op == Op::convolution_backward_weight || g.batch * g.groups != 1 ||
      product(g.spatial(g.weight)) != 1 || product(node.attributes.ints("stride")) != 1 ||
      g.spatial(g.input) != g.spatial(g.output) || !suits_fused_gemm(gemm, options)) {
    return std::nullopt;
  }
  const Ints order = joined({0}, range(2, std::ssize(result)), {1});
  const Tensor pixels = transpose(reshape(operands[0], is_forward ? g.input : g.output), order);
  const Tensor weight = reshape(operands[1], {1, g.weight[0], g.weight[1]});
  const Tensor y = batched_matmul(reshape(pixels, {1, gemm.m, gemm.k}),
                                  is_forward ? swap_axes(weight, 1, 2) : weight, dtype);
  return transpose(reshape(y, picked(result, order)), inverse_permutation(order));
}

std::optional<Tensor> with_window_as_channels(const Node& node, const Tensors& operands,
                                              const Geometry& g, const PlanOptions& options) {
  constexpr int64_t kChannelMultiple = 32;
  const Ints& stride = node.attributes.ints("stride");
  const Ints& padding = node.attributes.ints("padding");
  if (node.op == Op::convolution_backward_input || g.groups != 1 || g.spatial_rank() != 2 ||
      g.input[1] >= kFewChannels || std::ranges::min(stride) < 2 ||
      product(node.attributes.ints("dilation")) != 1 || g.weight[3] > 4 * stride[1] ||
      !is_large(g, operands[0].dtype(), options.target)) {
    return std::nullopt;
  }
  // Rows go along if a window is whole strides of them, as a patch is.
  const int64_t rows = g.weight[2] % stride[0] == 0 && padding[0] == 0 ? stride[0] : 1;
  const Shape packed = {g.input[1], rows, g.weight[3]};
  const int64_t channels = ceil_div(product(packed), kChannelMultiple) * kChannelMultiple;
  // From [A, C, height, B, window] to [A, channels, height / rows, B].
  const auto pack = [&](const Tensor& x) {
    const int64_t height = x.size(2) / rows;
    const Tensor split = reshape(slice(x, 2, 0, height * rows),
                                 {x.size(0), packed[0], height, rows, x.size(3), packed[2]});
    const Tensor last = reshape(transpose(split, {0, 2, 4, 1, 3, 5}),
                                {x.size(0), height, x.size(3), product(packed)});
    return transpose(with_axis_size(last, 3, channels), {0, 3, 1, 2});
  };
  const Tensor padded =
      pad(reshape(operands[0], g.input), {{0, 0}, {0, 0}, {0, 0}, {padding[1], padding[1]}});
  const Tensor input = pack(
      record(Op::unfold, {padded},
             {{"dilation", Ints{1}}, {"stride", Ints{stride[1]}}, {"window", Ints{g.weight[3]}}}));
  const Attributes attributes = node.attributes.with("stride", Ints{stride[0] / rows, 1})
                                    .with("padding", Ints{padding[0], 0});
  if (node.op == Op::convolution) {
    return call_cudnn(node.op, {input, pack(unsqueeze(reshape(operands[1], g.weight), 3))},
                      attributes, options);
  }
  const int64_t taps = g.weight[2] / rows;
  const std::optional<Tensor> gradient =
      call_cudnn(node.op, {input, reshape(operands[1], g.output)},
                 attributes.with("window", Ints{taps, 1}), options);
  if (!gradient) return std::nullopt;
  const Tensor split =
      reshape(with_axis_size(*gradient, 1, product(packed)), joined({g.weight[0]}, packed, {taps}));
  return transpose(split, {0, 1, 4, 2, 3});
}

std::optional<Tensor> with_padded_channels(const Node& node, const Tensors& operands,
                                           const Geometry& g, const PlanOptions& options) {
  constexpr int64_t kWidestSmallGroup = 32;
  const int64_t inputs = g.weight[1];
  const int64_t outputs = g.weight[0] / g.groups;
  const bool has_small_groups = g.groups > 1 && inputs == outputs && inputs < kWidestSmallGroup;
  const auto padded = [&](int64_t size) {
    return has_small_groups ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)))
                            : ceil_div(size, 8) * 8;
  };
  if (g.spatial_rank() < 2 || (!has_small_groups && std::min(inputs, outputs) < kFewChannels) ||
      (padded(inputs) == inputs && padded(outputs) == outputs) ||
      !is_large(g, operands[0].dtype(), options.target)) {
    return std::nullopt;
  }
  const auto activations = [&](const Tensor& x, const Shape& shape) {
    return with_group_size(reshape(x, shape), 1, g.groups, padded(shape[1] / g.groups));
  };
  const bool gives_input = node.op == Op::convolution_backward_input;
  const bool gives_weight = node.op == Op::convolution_backward_weight;
  const Tensor second =
      gives_weight
          ? activations(operands[1], g.output)
          : with_group_size(with_axis_size(reshape(operands[1], g.weight), 1, padded(inputs)), 0,
                            g.groups, padded(outputs));
  const std::optional<Tensor> y =
      call_cudnn(node.op, {activations(operands[0], gives_input ? g.output : g.input), second},
                 node.attributes, options);
  if (!y) return std::nullopt;
  return gives_weight ? with_group_size(with_axis_size(*y, 1, inputs), 0, g.groups, outputs)
                      : with_group_size(*y, 1, g.groups, gives_input ? inputs : outputs);
}

}  // namespace plait::internal
