#include "plait/trace/ops/convolution.h"

#include "plait/trace/ops/arguments.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Attributes;
using internal::Call;
using internal::Ints;
using internal::Op;
using internal::per_spatial_axis;

Attributes window_attributes(int64_t spatial, const IntList& stride, const IntList& padding,
                             const IntList& dilation) {
  return {{"dilation", per_spatial_axis(dilation, spatial)},
          {"padding", per_spatial_axis(padding, spatial)},
          {"stride", per_spatial_axis(stride, spatial)}};
}

void check_list_lengths(const Call& call, const Attributes& lists, int64_t spatial) {
  for (const auto& [name, list] : lists) {
    if (std::ssize(std::get<Ints>(list)) != spatial) {
      call.fail(name, " is ", internal::bracketed(std::get<Ints>(list)), ", but needs 1 or ",
                spatial, " numbers.");
    }
  }
}

void check_ranks(const Call& call, int64_t spatial, const Tensor& x, const Tensor& weight) {
  if (weight.rank() != spatial + 2 || x.rank() < spatial + 1 || x.rank() > spatial + 2) {
    call.fail("the input is ", to_string(x.type()), " and the weight ", to_string(weight.type()),
              ". The weight needs ", spatial + 2, " axes, and the input ", spatial + 2, " or ",
              spatial + 1, ".");
  }
}

Tensor apply_layer(const Call& call, Op op, const Tensor& x, const Tensor& weight,
                   const std::optional<Tensor>& bias, const Attributes& attributes) {
  const bool batched = x.rank() == weight.rank();
  const Tensor y = internal::record(op, {batched ? x : unsqueeze(x, 0), weight}, attributes);
  return internal::add_bias(call, batched ? y : squeeze(y, 0), bias, weight.rank() - 2);
}

Tensor convolve(const char* name, int64_t spatial, const TensorArg& x, const Tensor& weight,
                const std::optional<Tensor>& bias, const ConvOptions& options) {
  const Call call(name, x);
  check_ranks(call, spatial, x, weight);
  const Attributes lists =
      window_attributes(spatial, options.stride, options.padding, options.dilation);
  check_list_lengths(call, lists, spatial);
  return apply_layer(call, Op::convolution, x, weight, bias, lists.with("groups", options.groups));
}

Tensor convolve_transposed(const char* name, int64_t spatial, const TensorArg& x,
                           const Tensor& weight, const std::optional<Tensor>& bias,
                           const ConvTransposeOptions& options) {
  const Call call(name, x);
  check_ranks(call, spatial, x, weight);
  const Attributes lists =
      window_attributes(spatial, options.stride, options.padding, options.dilation);
  const Ints extra = per_spatial_axis(options.output_padding, spatial);
  check_list_lengths(call, lists.with("output_padding", extra), spatial);
  const Ints& stride = lists.ints("stride");
  Ints size;
  for (int64_t i = 0; i < spatial; ++i) {
    if (extra[i] < 0 || extra[i] >= stride[i]) {
      call.fail("output_padding is ", internal::bracketed(extra), ", but must be at least 0 and ",
                "less than the stride ", internal::bracketed(stride), ".");
    }
    size.push_back((x.dim(i - spatial) - 1) * stride[i] - 2 * lists.ints("padding")[i] +
                   (weight.dim(i - spatial) - 1) * lists.ints("dilation")[i] + extra[i] + 1);
  }
  return apply_layer(call, Op::conv_transpose, x, weight, bias,
                     lists.with("groups", options.groups).with("size", size));
}

Tensor pool(const char* name, Op op, int64_t spatial, const TensorArg& x, const IntList& window,
            const PoolOptions& options) {
  const Call call(name, x);
  const Attributes lists =
      window_attributes(spatial, options.stride.value_or(window), options.padding, options.dilation)
          .with("window", per_spatial_axis(window, spatial));
  check_list_lengths(call, lists, spatial);
  return internal::record(op, {x}, lists);
}

}  // namespace

Tensor conv1d(const TensorArg& x, const Tensor& weight, const ConvOptions& options) {
  return convolve("conv1d", 1, x, weight, std::nullopt, options);
}
Tensor conv1d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolve("conv1d", 1, x, weight, bias, options);
}
Tensor conv2d(const TensorArg& x, const Tensor& weight, const ConvOptions& options) {
  return convolve("conv2d", 2, x, weight, std::nullopt, options);
}
Tensor conv2d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolve("conv2d", 2, x, weight, bias, options);
}
Tensor conv3d(const TensorArg& x, const Tensor& weight, const ConvOptions& options) {
  return convolve("conv3d", 3, x, weight, std::nullopt, options);
}
Tensor conv3d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolve("conv3d", 3, x, weight, bias, options);
}

Tensor conv_transpose1d(const TensorArg& x, const Tensor& weight,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose1d", 1, x, weight, std::nullopt, options);
}
Tensor conv_transpose1d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose1d", 1, x, weight, bias, options);
}
Tensor conv_transpose2d(const TensorArg& x, const Tensor& weight,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose2d", 2, x, weight, std::nullopt, options);
}
Tensor conv_transpose2d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose2d", 2, x, weight, bias, options);
}
Tensor conv_transpose3d(const TensorArg& x, const Tensor& weight,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose3d", 3, x, weight, std::nullopt, options);
}
Tensor conv_transpose3d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose3d", 3, x, weight, bias, options);
}

Tensor max_pool1d(const TensorArg& x, const IntList& window, const PoolOptions& options) {
  return pool("max_pool1d", Op::max_pool, 1, x, window, options);
}
Tensor max_pool2d(const TensorArg& x, const IntList& window, const PoolOptions& options) {
  return pool("max_pool2d", Op::max_pool, 2, x, window, options);
}
Tensor max_pool3d(const TensorArg& x, const IntList& window, const PoolOptions& options) {
  return pool("max_pool3d", Op::max_pool, 3, x, window, options);
}

Tensor avg_pool1d(const TensorArg& x, const IntList& window, const PoolOptions& options) {
  return pool("avg_pool1d", Op::avg_pool, 1, x, window, options);
}
Tensor avg_pool2d(const TensorArg& x, const IntList& window, const PoolOptions& options) {
  return pool("avg_pool2d", Op::avg_pool, 2, x, window, options);
}
Tensor avg_pool3d(const TensorArg& x, const IntList& window, const PoolOptions& options) {
  return pool("avg_pool3d", Op::avg_pool, 3, x, window, options);
}

}  // namespace plait
