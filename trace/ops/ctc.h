// Connectionist temporal classification. Half types are computed in f32.
#pragma once

#include <cstdint>

#include "plait/trace/tensor.h"

namespace plait {

struct CtcOptions {
  int64_t blank = 0;  // the class that stands for no label
};

// Log-probabilities [time, N, classes], targets [N, length] and both lengths [N] give each
// example's negative log-likelihood, [N]. It is infinite if the input is too short for its target.
// What lies beyond a length is not read, and a length out of range is an error of the run.
Tensor ctc_loss(const TensorArg& log_probabilities, const Tensor& targets,
                const Tensor& input_lengths, const Tensor& target_lengths,
                const CtcOptions& options = {});

}  // namespace plait
