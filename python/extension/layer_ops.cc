// Products, convolutions, pooling, norms and attention.
#include <nanobind/stl/tuple.h>

#include "plait/python/extension/bindings.h"
#include "plait/python/extension/op_binder.h"
#include "plait/trace/ops.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using Optional = const std::optional<Tensor>&;

template <class Options>
using Plain = Tensor (*)(const TensorArg&, const Tensor&, const Options&);
template <class Options>
using Biased = Tensor (*)(const TensorArg&, const Tensor&, const Tensor&, const Options&);

template <Plain<ConvOptions> WithoutBias, Biased<ConvOptions> WithBias>
void bind_convolution(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& x, const Tensor& weight, Optional bias, const IntList& stride,
          const IntList& padding, const IntList& dilation, int64_t groups) {
        const ConvOptions options{
            .stride = stride, .padding = padding, .dilation = dilation, .groups = groups};
        return bias ? WithBias(x, weight, *bias, options) : WithoutBias(x, weight, options);
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1);
}

template <Plain<ConvTransposeOptions> WithoutBias, Biased<ConvTransposeOptions> WithBias>
void bind_transposed(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& x, const Tensor& weight, Optional bias, const IntList& stride,
          const IntList& padding, const IntList& output_padding, const IntList& dilation,
          int64_t groups) {
        const ConvTransposeOptions options{.stride = stride,
                                           .padding = padding,
                                           .output_padding = output_padding,
                                           .dilation = dilation,
                                           .groups = groups};
        return bias ? WithBias(x, weight, *bias, options) : WithoutBias(x, weight, options);
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "dilation"_a = 1, "groups"_a = 1);
}

template <Tensor (*Pool)(const TensorArg&, const IntList&, const PoolOptions&)>
void bind_pool(const OpBinder& def, const char* name) {
  def(
      name,
      +[](const Tensor& x, const IntList& window, const std::optional<IntList>& stride,
          const IntList& padding, const IntList& dilation) {
        return Pool(x, window, {.stride = stride, .padding = padding, .dilation = dilation});
      },
      "x"_a, "window"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1);
}

void bind_windows(const OpBinder& def) {
  bind_convolution<conv1d, conv1d>(def, "conv1d");
  bind_convolution<conv2d, conv2d>(def, "conv2d");
  bind_convolution<conv3d, conv3d>(def, "conv3d");
  bind_transposed<conv_transpose1d, conv_transpose1d>(def, "conv_transpose1d");
  bind_transposed<conv_transpose2d, conv_transpose2d>(def, "conv_transpose2d");
  bind_transposed<conv_transpose3d, conv_transpose3d>(def, "conv_transpose3d");
  bind_pool<max_pool1d>(def, "max_pool1d");
  bind_pool<max_pool2d>(def, "max_pool2d");
  bind_pool<max_pool3d>(def, "max_pool3d");
  bind_pool<avg_pool1d>(def, "avg_pool1d");
  bind_pool<avg_pool2d>(def, "avg_pool2d");
  bind_pool<avg_pool3d>(def, "avg_pool3d");
  def(
      "adaptive_avg_pool",
      +[](const Tensor& x, const Sizes& size) { return adaptive_avg_pool(x, shape_of(size)); },
      "x"_a, "size"_a);
  def("upsample_nearest", upsample_nearest, "x"_a, "size"_a);
  def(
      "upsample_linear",
      +[](const Tensor& x, const Sizes& size, bool align_corners) {
        return upsample_linear(x, shape_of(size), {.align_corners = align_corners});
      },
      "x"_a, "size"_a, "align_corners"_a = false);
}

void bind_norms(const OpBinder& def) {
  const auto weight_name = "weight"_a = nb::none();
  const auto bias_name = "bias"_a = nb::none();
  const auto epsilon_name = "epsilon"_a = 1e-5;
  def("group_norm", group_norm, "x"_a, "groups"_a, weight_name, bias_name, epsilon_name);
  def("instance_norm", instance_norm, "x"_a, weight_name, bias_name, epsilon_name);
  def("layer_norm", layer_norm, "x"_a, weight_name, bias_name, epsilon_name);
  def("rms_norm", rms_norm, "x"_a, weight_name, "epsilon"_a = nb::none());
  def("batch_norm_eval", batch_norm_eval, "x"_a, "running_mean"_a, "running_variance"_a,
      weight_name, bias_name, epsilon_name);
  def(
      "batch_norm_train",
      +[](const Tensor& x, const Tensor& running_mean, const Tensor& running_variance,
          Optional weight, Optional bias, double momentum, double epsilon) {
        const BatchNormResult result =
            batch_norm_train(x, running_mean, running_variance, weight, bias,
                             {.momentum = momentum, .epsilon = epsilon});
        return std::tuple(result.output, result.running_mean, result.running_variance);
      },
      "x"_a, "running_mean"_a, "running_variance"_a, weight_name, bias_name, "momentum"_a = 0.1,
      epsilon_name);
}

}  // namespace

void bind_layer_ops(nb::module_& ops) {
  const OpBinder def(ops);
  def("matmul", matmul, "a"_a, "b"_a);
  def("linear", linear, "x"_a, "weight"_a, "bias"_a = nb::none());
  def(
      "einsum",
      +[](const std::string& equation, const std::vector<Tensor>& operands) {
        return einsum(equation, operands);
      },
      "equation"_a, "operands"_a);
  def(
      "attention",
      +[](const Tensor& q, const Tensor& k, const Tensor& v, bool causal, Optional mask,
          std::optional<double> scale, double dropout_rate, Optional dropout_key) {
        return attention(q, k, v,
                         {.causal = causal,
                          .mask = mask,
                          .scale = scale,
                          .dropout_rate = dropout_rate,
                          .dropout_key = dropout_key});
      },
      "q"_a, "k"_a, "v"_a, "causal"_a = false, "mask"_a = nb::none(), "scale"_a = nb::none(),
      "dropout_rate"_a = 0.0, "dropout_key"_a = nb::none());
  bind_windows(def);
  bind_norms(def);
}

}  // namespace plait::python
