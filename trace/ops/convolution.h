// Convolution and pooling, with PyTorch's layouts and meanings. An option is one number for all
// spatial axes, or one for each.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/ops/int_list.h"
#include "plait/trace/tensor.h"

namespace plait {

struct ConvOptions {
  IntList stride = 1;
  IntList padding = 0;  // zeros, on both sides
  IntList dilation = 1;
  int64_t groups = 1;
};

// x [N, C, spatial...] or [C, spatial...], weight [K, C / groups, window...], bias [K].
Tensor conv1d(const TensorArg& x, const Tensor& weight, const ConvOptions& options = {});
Tensor conv1d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv2d(const TensorArg& x, const Tensor& weight, const ConvOptions& options = {});
Tensor conv2d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});
Tensor conv3d(const TensorArg& x, const Tensor& weight, const ConvOptions& options = {});
Tensor conv3d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options = {});

struct ConvTransposeOptions {
  IntList stride = 1;
  IntList padding = 0;
  IntList output_padding = 0;  // less than the stride
  IntList dilation = 1;
  int64_t groups = 1;
};

// x as above, weight [C, K / groups, window...], bias [K].
Tensor conv_transpose1d(const TensorArg& x, const Tensor& weight,
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose1d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const TensorArg& x, const Tensor& weight,
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const TensorArg& x, const Tensor& weight,
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const TensorArg& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options = {});

struct PoolOptions {
  std::optional<IntList> stride = std::nullopt;  // by default the window
  IntList padding = 0;                           // at most half the window
  IntList dilation = 1;
};

// Pooling works on the last axes, after any number of others.

// The gradient goes to the first of a window's equal maxima.
Tensor max_pool1d(const TensorArg& x, const IntList& window, const PoolOptions& options = {});
Tensor max_pool2d(const TensorArg& x, const IntList& window, const PoolOptions& options = {});
Tensor max_pool3d(const TensorArg& x, const IntList& window, const PoolOptions& options = {});

// Padding counts as zeros.
Tensor avg_pool1d(const TensorArg& x, const IntList& window, const PoolOptions& options = {});
Tensor avg_pool2d(const TensorArg& x, const IntList& window, const PoolOptions& options = {});
Tensor avg_pool3d(const TensorArg& x, const IntList& window, const PoolOptions& options = {});

}  // namespace plait
