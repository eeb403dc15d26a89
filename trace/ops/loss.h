// Losses. Half types are computed in f32.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/tensor.h"

namespace plait {

enum class Reduction : uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  Reduction reduction = Reduction::mean;
  int64_t class_axis = -1;  // PyTorch's is 1
  // A label that has no loss and does not count in the mean. If all are ignored, the mean is NaN
  // and its gradient zero.
  std::optional<int64_t> ignore_label = std::nullopt;  // PyTorch's is -100
};

// `labels` has the shape of `logits` without the class axis. A label out of range is an error of
// the run.
Tensor cross_entropy(const TensorArg& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});
// As cross_entropy, for the result of log_softmax.
Tensor nll_loss(const TensorArg& log_probabilities, const Tensor& labels,
                const CrossEntropyOptions& options = {});

// In the rest, both operands have one shape.

Tensor mse_loss(const TensorArg& prediction, const Tensor& target,
                Reduction reduction = Reduction::mean);
Tensor l1_loss(const TensorArg& prediction, const Tensor& target,
               Reduction reduction = Reduction::mean);
// Half the squared error up to an error of `delta`, and linear from there on.
Tensor huber_loss(const TensorArg& prediction, const Tensor& target,
                  Reduction reduction = Reduction::mean, double delta = 1);
// `target` holds probabilities.
Tensor binary_cross_entropy_with_logits(const TensorArg& logits, const Tensor& target,
                                        Reduction reduction = Reduction::mean);

}  // namespace plait
