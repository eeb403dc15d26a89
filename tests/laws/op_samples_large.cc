// Sizes on both sides of those at which the planner changes its method.
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"

namespace plait::test {
namespace {

// The values lean to one side, so that a long sum does not cancel, and stays within f16.
Input summands(const Shape& shape) { return {shape, -0.5, 1}; }

Sample reduction(const std::string& name, const Shape& shape, int64_t axis) {
  return {"reduce_" + name, {summands(shape)}, PLAIT_RESULTS(sum(x[0], axis), amax(x[0], axis))};
}

Sample convolution(const std::string& name, const Shape& input, const Shape& weight,
                   const ConvOptions& options) {
  return {"conv2d_" + name,
          {{input}, {weight}, {{weight[0]}}},
          PLAIT_RESULTS(conv2d(x[0], x[1], x[2], options))};
}

}  // namespace

Samples large_samples() {
  const Function product = PLAIT_RESULTS(matmul(x[0], x[1]));
  Samples samples = {
      reduction("inner_3", {2001, 3}, 1),
      reduction("inner_40", {300, 40}, 1),
      reduction("inner_1000_few_rows", {2, 1000}, 1),
      reduction("inner_1000_many_rows", {70, 1000}, 1),
      reduction("inner_70001", {2, 70001}, 1),
      reduction("outer_3", {3, 2048}, 0),
      reduction("outer_40", {40, 300}, 0),
      reduction("outer_1000", {1000, 33}, 0),
      reduction("outer_70001", {70001, 2}, 0),
      reduction("middle_3", {50, 3, 41}, 1),
      reduction("middle_40", {9, 40, 32}, 1),
      reduction("middle_1000", {3, 1000, 8}, 1),
      {"reduce_middle_70001", {summands({2, 70001, 2})}, PLAIT_RESULTS(sum(x[0], 1))},
      {"reduce_everything", {summands({70001})}, PLAIT_RESULTS(mean(x[0]), norm2(x[0]))},
      {"reduce_to_channels", {summands({8, 6, 16, 16})}, PLAIT_RESULTS(sum(x[0], {0, 2, 3}))},
      {"softmax_40", {{{130, 40}, -4, 4}}, PLAIT_RESULTS(softmax(x[0]), log_softmax(x[0], 0))},
      {"softmax_1000", {{{9, 1000}, -4, 4}}, PLAIT_RESULTS(softmax(x[0]))},
      {"softmax_70001", {{{1, 70001}, -4, 4}}, PLAIT_RESULTS(log_softmax(x[0]))},
      {"cross_entropy_1000",
       {{{12, 1000}, -4, 4}, indices({12}, 1000)},
       PLAIT_RESULTS(cross_entropy(x[0], x[1]))},
      {"group_norm_16x16",
       {{{3, 16, 16, 16}}, positive({16}), {{16}}},
       PLAIT_RESULTS(group_norm(x[0], 4, x[1], x[2]))},
      {"pool2d_32x32",
       {{{2, 4, 32, 32}}},
       PLAIT_RESULTS(max_pool2d(x[0], 3, {.stride = 2, .padding = 1}), avg_pool2d(x[0], 2))},
      {"elementwise_aligned", {{{64, 256}}, {{256}}}, PLAIT_RESULTS(tanh(x[0] * x[1]) + x[0])},
      {"elementwise_unaligned",
       {{{20011}}},
       PLAIT_RESULTS(slice(x[0], 0, 1) * slice(x[0], 0, 0, -1))},
      {"transpose_ragged",
       {{{130, 201}}, {{201, 130}}},
       PLAIT_RESULTS(swap_axes(x[0], 0, 1) * x[1])},
      {"transpose_channels", {{{2, 64, 16, 16}}}, PLAIT_RESULTS(transpose(x[0], {0, 2, 3, 1}))},
      {"embedding_1000", {indices({1000}, 50), {{50, 16}}}, PLAIT_RESULTS(take(x[1], 0, x[0]))},
      {"matmul_aligned", {{{72, 80}}, {{80, 96}}}, product},
      {"matmul_unaligned", {{{65, 67}}, {{67, 71}}}, product},
      {"matmul_large_stacks", {{{3, 40, 64}}, {{3, 64, 48}}}, product},
      {"matmul_long_terms", {{{4, 5000}}, {{5000, 16}}}, product},
      {"matmul_of_views",
       {{{70, 2, 66}}, {{80, 70}}},
       PLAIT_RESULTS(
           matmul(swap_axes(select(x[0], 1, 1), 0, 1), swap_axes(slice(x[1], 0, 3), 0, 1)))},
      {"linear_wide", {{{2, 33, 96}}, {{64, 96}}, {{64}}}, PLAIT_RESULTS(linear(x[0], x[1], x[2]))},
      {"linear_odd", {{{66, 96}}, {{37, 96}}, {{37}}}, PLAIT_RESULTS(linear(x[0], x[1], x[2]))},
      convolution("3_to_16_at_32x32", {1, 3, 32, 32}, {16, 3, 3, 3}, {.padding = 1}),
      convolution("8_at_32x32", {1, 8, 32, 32}, {8, 8, 3, 3}, {.padding = 1}),
      convolution("16_at_16x16", {2, 16, 16, 16}, {16, 16, 3, 3}, {.stride = 2, .padding = 1}),
      convolution("16_in_groups", {2, 16, 8, 8}, {32, 8, 3, 3}, {.padding = 1, .groups = 2}),
      convolution("64_at_4x4", {1, 64, 4, 4}, {64, 64, 3, 3}, {.padding = 1}),
      convolution("64_pointwise", {2, 64, 8, 8}, {64, 64, 1, 1}, {}),
      {"conv_transpose2d_16",
       {{{2, 16, 8, 8}}, {{16, 8, 4, 4}}},
       PLAIT_RESULTS(conv_transpose2d(x[0], x[1], {.stride = 2, .padding = 1}))},
  };
  const Samples sequences = large_sequence_samples();
  samples.insert(samples.end(), sequences.begin(), sequences.end());
  for (Sample& sample : samples) sample.large = true;
  return samples;
}

}  // namespace plait::test
