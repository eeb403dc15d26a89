// Softmax and normalisation. Half types are computed in f32 and rounded once.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/ops/loss.h"
#include "plait/trace/tensor.h"

namespace plait {

// x [N, C, ...], weight [C], bias [C].
Tensor group_norm(const TensorArg& x, int64_t groups,
                  const std::optional<Tensor>& weight = std::nullopt,
                  const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-5);

// x [N, C, ...], weight [C], bias [C]. Standardises each channel of each sample. The result has the
// type of `x`, and the parameters may have another.
Tensor instance_norm(const TensorArg& x, const std::optional<Tensor>& weight = std::nullopt,
                     const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-5);

struct BatchNormOptions {
  double momentum = 0.1;  // the share of this batch in the new statistics
  double epsilon = 1e-5;
};

struct BatchNormResult {
  Tensor output;
  // These have the types of the old ones, and no gradient.
  Tensor running_mean;
  Tensor running_variance;
};

// x [N, C, ...], and all others [C]. Standardises each channel over the whole batch, and moves the
// running statistics towards the batch's mean and unbiased variance. The output has the type of
// `x`, and the others may have another.
BatchNormResult batch_norm_train(const TensorArg& x, const Tensor& running_mean,
                                 const Tensor& running_variance,
                                 const std::optional<Tensor>& weight = std::nullopt,
                                 const std::optional<Tensor>& bias = std::nullopt,
                                 const BatchNormOptions& options = {});

// Standardises with the running statistics instead.
Tensor batch_norm_eval(const TensorArg& x, const Tensor& running_mean,
                       const Tensor& running_variance,
                       const std::optional<Tensor>& weight = std::nullopt,
                       const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-5);

// Standardises over the last axis, or over as many last axes as the weight or the bias has.
Tensor layer_norm(const TensorArg& x, const std::optional<Tensor>& weight = std::nullopt,
                  const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-5);

// x / sqrt(mean(x * x) + epsilon) * weight, over the axes that layer_norm takes. The result has the
// type of `x`, and the weight may have another. By default, epsilon is the machine epsilon of f32,
// or of f64 if `x` has that type.
Tensor rms_norm(const TensorArg& x, const std::optional<Tensor>& weight = std::nullopt,
                std::optional<double> epsilon = std::nullopt);

}  // namespace plait
