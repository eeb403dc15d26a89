// The first stage of planning: from any graph to one that has only what the later stages take.
//
// - No calls, and no composites but `fold`, `linear`, and attention as cuDNN takes it, of rank 4.
// - dot_general only as [B, M, K] x [B, K, N] on floats, for a library.
// - `linear` only as [1, M, K] x [1, K, N] + [N] on halves, for cuBLASLt.
// - Convolutions only as cuDNN takes them: no leading axes, and two or three spatial ones.
// - Indices have passed check_index, and scatter_add has a type that can be added atomically.
// - A node's `made_by` names the op of the original graph that it is a part of.
#pragma once

#include <functional>
#include <optional>

#include "plait/exec/plan/ir/plan.h"
#include "plait/graph/ir.h"
#include "plait/trace/replayer.h"
#include "plait/trace/trace.h"

namespace plait::internal {

GraphData lower(GraphData graph, const PlanOptions& options);

// Records and returns a node's new results, of the same types, or returns none to keep it.
using Replacement = std::function<Tensors(const Node& node, const Replayer& values)>;
GraphData replace_nodes(const GraphData& graph, const Replacement& replacement);

// The rules of `lower`. Each records a replacement for `node`, or returns nothing to keep it.
std::optional<Tensor> lower_convolution(const Node& node, const Tensors& operands,
                                        const TensorType& result, const PlanOptions& options);
std::optional<Tensor> lower_dot_general(const Node& node, const Tensors& operands,
                                        const TensorType& result, const PlanOptions& options);
// For halves. Others are a product and an addition from the start.
Tensor lower_linear(const Node& node, const Tensors& operands, const TensorType& result,
                    const PlanOptions& options);

// What cuDNN is asked for a convolution op with these operands and result.
Convolution describe_convolution(Op op, const Attributes& attributes, const Types& operands,
                                 const TensorType& result);

bool is_convolution(Op op);

inline bool is_attention(Op op) { return op == Op::attention || op == Op::attention_backward; }
// What cuDNN is asked for an attention op, but for the strides.
Attention describe_attention(Op op, const Attributes& attributes, const Types& operands);
bool prefers_fused_attention(const Node& node, const Types& operands, const PlanOptions& options);
// The same node with its leading axes as one.
Tensors lower_attention(const Node& node, const Tensors& operands);

// A cast that is recorded only if it changes the type.
inline Tensor converted(const Tensor& x, DType dtype) {
  return Trace::current().cast_if_needed(x, dtype, kRuleCast);
}

}  // namespace plait::internal
