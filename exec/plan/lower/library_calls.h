// What a library is asked for a node, but for layouts.
#pragma once

#include "plait/exec/plan/ir/options.h"
#include "plait/graph/ir.h"

namespace plait::internal {

inline bool is_matmul(Op op) { return op == Op::dot_general || op == Op::linear; }
inline bool is_attention(Op op) { return op == Op::attention || op == Op::attention_backward; }
inline bool is_convolution(Op op) {
  return op == Op::convolution || op == Op::convolution_backward_input ||
         op == Op::convolution_backward_weight;
}

// In a lowered graph.
inline bool is_library_call(Op op) {
  return is_matmul(op) || is_convolution(op) || is_attention(op) || op == Op::fft ||
         info(op).family == Family::linalg || op == Op::custom_call;
}

// For [B, M, K] times [B, K, N].
Gemm describe_matmul(const TensorType& lhs, const TensorType& rhs, bool adds_bias = false);
Convolution describe_convolution(Op op, const Attributes& attributes, const Types& operands,
                                 const TensorType& result);
Attention describe_attention(Op op, const Attributes& attributes, const Types& operands);

bool prefers_fused_attention(const Node& node, const Types& operands, const PlanOptions& options);

}  // namespace plait::internal
