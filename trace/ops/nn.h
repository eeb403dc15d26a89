// Softmax, normalisation and losses. Half types are computed in f32 and rounded once.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/trace/tensor.h"

namespace plait {

Tensor softmax(const TensorArg& x, int64_t axis = -1);
Tensor log_softmax(const TensorArg& x, int64_t axis = -1);

// x [N, C, ...], weight [C], bias [C].
Tensor group_norm(const TensorArg& x, int64_t groups,
                  const std::optional<Tensor>& weight = std::nullopt,
                  const std::optional<Tensor>& bias = std::nullopt, double epsilon = 1e-5);

enum class Reduction : uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  Reduction reduction = Reduction::mean;
  int64_t class_axis = -1;  // PyTorch's is 1
};

// `labels` has the shape of `logits` without the class axis. A label out of range is an error of
// the run.
Tensor cross_entropy(const TensorArg& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});

}  // namespace plait
