// Activations that are made of several steps. Half types are computed in f32 and rounded once.
// `relu`, `sigmoid` and `tanh` are in elementwise.h.
#pragma once

#include "plait/trace/tensor.h"

namespace plait {

// x times the standard normal distribution function of x.
Tensor gelu(const TensorArg& x);
// The approximation of gelu that GPT-2 uses.
Tensor gelu_tanh(const TensorArg& x);

// x * sigmoid(x).
Tensor silu(const TensorArg& x);
Tensor log_sigmoid(const TensorArg& x);
// log(1 + exp(beta * x)) / beta, without overflow.
Tensor softplus(const TensorArg& x, double beta = 1);

// Both are x where that is positive. Elsewhere they are alpha * (exp(x) - 1) and slope * x.
Tensor elu(const TensorArg& x, double alpha = 1);
Tensor leaky_relu(const TensorArg& x, double slope = 0.01);

}  // namespace plait
