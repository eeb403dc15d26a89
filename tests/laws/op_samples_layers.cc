// Contractions, pooling, normalisation, activations, losses and random numbers.
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

// As importers and vmap record the op: with batch axes, and any bias that broadcasts.
Tensors stacks_with_bias(const Tensors& x) {
  using internal::Ints;
  const internal::Call call("linear", TensorArg(x[0]));
  return {internal::record(internal::Op::linear, {x[0], x[1], x[2]},
                           {{"lhs_batch", Ints{0}},
                            {"lhs_contract", Ints{2}},
                            {"rhs_batch", Ints{0}},
                            {"rhs_contract", Ints{1}}})};
}

Samples product_samples() {
  const Function layer = PLAIT_RESULTS(linear(x[0], x[1], x[2]));
  const Function product = PLAIT_RESULTS(matmul(x[0], x[1]));
  return {
      {"matmul", {{{2, 3}}, {{3, 4}}}, product},
      {"matmul_vectors", {{{5}}, {{5}}}, product},
      {"matmul_vector_by_stack", {{{3}}, {{2, 3, 4}}}, product},
      {"matmul_stack_by_vector", {{{2, 4, 3}}, {{3}}}, product},
      {"matmul_stacks", {{{2, 4, 3}}, {{2, 3, 5}}}, product},
      {"matmul_broadcasting", {{{2, 1, 4, 3}}, {{5, 3, 2}}}, product},
      {"matmul_outer", {{{3, 1}}, {{1, 4}}}, product},
      {"matmul_no_terms", {{{2, 0}}, {{0, 3}}}, product},
      {"matmul_no_rows", {{{0, 2}}, {{2, 3}}}, product},
      {"matmul_integers", {{{2, 3}, -9, 9, i32}, {{3, 4}, -9, 9, i32}}, product},
      {"matmul_with_itself", {{{3, 4}}}, PLAIT_RESULTS(matmul(x[0], swap_axes(x[0], 0, 1)))},
      {"linear", {{{2, 3, 4}}, {{5, 4}}, {{5}}}, layer},
      {"linear_vector", {{{4}}, {{5, 4}}, {{5}}}, layer},
      {"linear_no_terms", {{{2, 0}}, {{3, 0}}, {{3}}}, layer},
      {"linear_integers", {{{2, 3}, -9, 9, i32}, {{4, 3}, -9, 9, i32}, {{4}, -9, 9, i32}}, layer},
      {"linear_stacks", {{{2, 4, 3}}, {{2, 3, 5}}, {{4, 1}}}, stacks_with_bias},
      {"linear_wider_bias", {{{2, 1, 3}}, {{2, 3, 2}}, {{3, 1, 4, 2}}}, stacks_with_bias},
      {"two_layers",
       {{{3, 4}}, {{4, 4}}},
       PLAIT_RESULTS(x[0] + linear(tanh(linear(x[0], x[1])), x[1]))},
  };
}

Samples convolution_samples() {
  return {
      {"conv1d",
       {{{2, 4, 9}}, {{6, 2, 3}}},
       PLAIT_RESULTS(conv1d(x[0], x[1], {.stride = 2, .padding = 3, .dilation = 2, .groups = 2}))},
      {"conv1d_unbatched", {{{2, 5}}, {{3, 2, 2}}, {{3}}}, PLAIT_RESULTS(conv1d(x[0], x[1], x[2]))},
      {"conv1d_no_samples", {{{0, 2, 5}}, {{3, 2, 2}}}, PLAIT_RESULTS(conv1d(x[0], x[1]))},
      {"conv2d", {{{2, 3, 4, 4}}, {{3, 3, 2, 2}}}, PLAIT_RESULTS(conv2d(x[0], x[1]))},
      {"conv2d_strided",
       {{{2, 2, 6, 5}}, {{3, 2, 3, 2}}, {{3}}},
       PLAIT_RESULTS(conv2d(x[0], x[1], x[2], {.stride = {2, 3}, .padding = {1, 0}}))},
      {"conv2d_depthwise",
       {{{1, 3, 5, 4}}, {{3, 1, 2, 3}}},
       PLAIT_RESULTS(conv2d(x[0], x[1], {.padding = 1, .dilation = {2, 1}, .groups = 3}))},
      {"conv2d_pointwise",
       {{{2, 4, 3, 1}}, {{1, 4, 1, 1}}},
       PLAIT_RESULTS(conv2d(x[0], x[1], {.stride = 2}))},
      {"conv3d",
       {{{1, 2, 3, 4, 3}}, {{2, 2, 2, 2, 1}}},
       PLAIT_RESULTS(conv3d(x[0], x[1], {.stride = {1, 2, 1}, .padding = {1, 0, 0}}))},
      {"conv_transpose1d",
       {{{2, 4, 3}}, {{4, 3, 2}}, {{6}}},
       PLAIT_RESULTS(
           conv_transpose1d(x[0], x[1], x[2], {.stride = 3, .dilation = 2, .groups = 2}))},
      {"conv_transpose2d",
       {{{2, 2, 3, 2}}, {{2, 3, 3, 3}}},
       PLAIT_RESULTS(
           conv_transpose2d(x[0], x[1], {.stride = 2, .padding = 1, .output_padding = {1, 0}}))},
      {"conv_transpose3d",
       {{{2, 2, 1, 3}}, {{2, 2, 2, 2, 1}}},
       PLAIT_RESULTS(conv_transpose3d(x[0], x[1], {.stride = {2, 1, 1}}))},
  };
}

Samples composite_samples() {
  return {
      {"pool1d_dilated",
       {{{2, 9}}},
       PLAIT_RESULTS(max_pool1d(x[0], 3, {.stride = 2, .padding = 1, .dilation = 2}),
                     avg_pool1d(x[0], 2, {.stride = 3, .dilation = 2}))},
      {"pool2d", {{{2, 2, 4, 5}}}, PLAIT_RESULTS(max_pool2d(x[0], 2), avg_pool2d(x[0], 2))},
      {"pool2d_overlapping",
       {{{2, 5, 4}}},
       PLAIT_RESULTS(max_pool2d(x[0], 3, {.stride = 2, .padding = 1}),
                     avg_pool2d(x[0], {3, 2}, {.stride = 1, .padding = {1, 0}}))},
      {"pool3d",
       {{{3, 4, 2}}},
       PLAIT_RESULTS(max_pool3d(x[0], 2, {.stride = 1}), avg_pool3d(x[0], {1, 2, 2}))},
      {"softmax", {{{3, 5}, -3, 3}}, PLAIT_RESULTS(softmax(x[0]), log_softmax(x[0]))},
      {"softmax_middle_axis", {{{2, 3, 4}}}, PLAIT_RESULTS(softmax(x[0], 1), log_softmax(x[0], 1))},
      {"softmax_of_one", {{{3, 1}}}, PLAIT_RESULTS(softmax(x[0]), log_softmax(x[0]))},
      {"softmax_no_rows", {{{0, 3}}}, PLAIT_RESULTS(softmax(x[0]), log_softmax(x[0]))},
      {"group_norm",
       {{{2, 4, 3, 2}}, positive({4}), {{4}}},
       PLAIT_RESULTS(group_norm(x[0], 2, x[1], x[2]))},
      {"group_norm_plain", {{{2, 6}}}, PLAIT_RESULTS(group_norm(x[0], 1))},
      {"cross_entropy",
       {{{4, 5}, -3, 3}, indices({4}, 5)},
       PLAIT_RESULTS(cross_entropy(x[0], x[1]))},
      {"cross_entropy_by_pixel",
       {{{2, 3, 4}}, indices({2, 4}, 3, i32)},
       PLAIT_RESULTS(cross_entropy(x[0], x[1], {.reduction = Reduction::none, .class_axis = 1}))},
  };
}

Samples model_samples() {
  return {
      {"layer_norm", {{{2, 5}}, positive({5}), {{5}}}, PLAIT_RESULTS(layer_norm(x[0], x[1], x[2]))},
      {"instance_norm",
       {{{2, 2, 5}}, positive({2}), {{2}}},
       PLAIT_RESULTS(instance_norm(x[0], x[1], x[2]))},
      {"rms_norm", {{{2, 2, 3}}, positive({2, 3})}, PLAIT_RESULTS(rms_norm(x[0], x[1], 1e-6))},
      {"rms_norm_of_a_product",
       {{{3, 4}}, {{4}}},
       PLAIT_RESULTS(rms_norm(linear(x[0], x[0]), slice(x[1], 0, 1), 0.1))},
      {"norms_plain",
       {{{1, 2, 5}}},
       PLAIT_RESULTS(layer_norm(x[0]), instance_norm(x[0]), rms_norm(x[0]))},
      {"gelu", {{{2, 5}, -3, 3}}, PLAIT_RESULTS(gelu(x[0]), gelu_tanh(x[0]))},
      {"silu_and_softplus",
       {{{7}, -3, 3}},
       PLAIT_RESULTS(silu(x[0]), softplus(x[0], 2), log_sigmoid(x[0]))},
      {"leaky_units", {{{7}, -3, 3}}, PLAIT_RESULTS(elu(x[0], 0.5), leaky_relu(x[0], 0.2))},
      {"logit", {{{2, 5}, 0.05, 0.95}}, PLAIT_RESULTS(logit(x[0]), logit(x[0], 0.2))},
      {"logsumexp",
       {{{2, 3, 4}, -3, 3}},
       PLAIT_RESULTS(logsumexp(x[0], {0, 2}), logsumexp(x[0], 1, true))},
      {"variance",
       {{{3, 4}}},
       PLAIT_RESULTS(variance(x[0], 0),
                     standard_deviation(x[0], 1, {.correction = 0, .keep_axes = true}))},
      {"ignored_label",
       {{{8, 3}, -3, 3}, indices({8}, 3, u8)},
       PLAIT_RESULTS(cross_entropy(x[0], x[1], {.ignore_label = 1}))},
      {"nll_loss",
       {{{2, 3, 4}}, indices({2, 4}, 4)},
       PLAIT_RESULTS(nll_loss(x[0], x[1],
                              {.reduction = Reduction::none, .class_axis = 1, .ignore_label = 3}))},
      {"regression_losses",
       {{{2, 3}}, {{2, 3}}},
       PLAIT_RESULTS(mse_loss(x[0], x[1]), l1_loss(x[0], x[1], Reduction::sum),
                     huber_loss(x[0], x[1], Reduction::none, 0.5))},
      {"binary_cross_entropy",
       {{{5}, -3, 3}, {{5}, 0, 1}},
       PLAIT_RESULTS(binary_cross_entropy_with_logits(x[0], x[1]))},
  };
}

Samples random_samples() {
  const Input key = indices({2}, 0x1p32, u32);
  return {
      {"dropout", {{{2, 3}}, key}, PLAIT_RESULTS(dropout(x[0], 0.3, reuse_key(x[1])))},
      {"noise",
       {{{3}}, key},
       PLAIT_RESULTS(x[0] * random_normal(reuse_key(x[1]), {3}, x[0].dtype()))},
  };
}

}  // namespace

Samples layer_samples() {
  Samples samples = product_samples();
  for (const Samples& part : {convolution_samples(), composite_samples(), model_samples(),
                              random_samples(), sequence_samples()}) {
    samples.insert(samples.end(), part.begin(), part.end());
  }
  return samples;
}

}  // namespace plait::test
