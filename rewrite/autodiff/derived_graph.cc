#include "plait/rewrite/autodiff/derived_graph.h"

#include "plait/rewrite/autodiff/forward_mode.h"
#include "plait/rewrite/autodiff/reverse_mode.h"
#include "plait/rewrite/decompose/decompose.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/replayer.h"

namespace plait::internal {
namespace {

std::vector<size_t> positions_of(const Flags& flags) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) positions.push_back(i);
  }
  return positions;
}

// `pass` is a ForwardMode or a ReverseMode.
template <class Pass>
SparseGraph sparse_graph(Pass& pass, const SparseTensors& outputs) {
  const Tensors present = without_gaps(outputs);
  return {without_unused_work(pass.joint_graph(present, numbered_names("out", present.size()))),
          presence_of(outputs)};
}

SparseGraph forward_graph(const GraphData& graph, const Flags& moving, bool with_values) {
  ForwardMode forward(graph, positions_of(moving));
  SparseTensors tangents;
  for (size_t i = 0; i < graph.outputs.size(); ++i) tangents.push_back(forward.tangent(i));
  return sparse_graph(forward, with_values ? chained(tangents, forward.outputs()) : tangents);
}

}  // namespace

GraphData scratch_graph(const Node& node, const std::string& made_by, const Types& inputs,
                        const Body& body) {
  Trace scratch(Trace::Kind::root);
  const Rewriting origin(node, made_by);
  Tensors tensors;
  for (const TensorType& type : inputs) {
    tensors.push_back(scratch.add_input(absl::StrCat("in", tensors.size()), type));
  }
  const Tensors results = body(tensors);
  return scratch.finish(results, numbered_names("out", results.size()));
}

GraphData decomposition_graph(const Node& node, const std::string& made_by, const Types& operands) {
  return scratch_graph(node, made_by, operands, [&](const Tensors& inputs) {
    return decompose(node.op, inputs, node.attributes);
  });
}

SparseTensors SparseGraph::replay(const Tensors& inputs) const {
  return at_flags(replay_graph(graph, inputs), has_output);
}

SparseGraph pushforward_of(const GraphData& graph, const Flags& moving) {
  return forward_graph(graph, moving, /*with_values=*/false);
}

SparseGraph pushforward_and_values_of(const GraphData& graph, const Flags& moving) {
  return forward_graph(graph, moving, /*with_values=*/true);
}

SparseGraph pullback_of(const GraphData& graph, const Flags& needed, const Flags& seeded) {
  ReverseMode reverse(graph, positions_of(needed));
  for (const size_t output : positions_of(seeded)) {
    reverse.seed_with_new_input(output, absl::StrCat("seed", graph.inputs.size() + output));
  }
  reverse.sweep();
  SparseTensors cotangents;
  for (size_t i = 0; i < graph.inputs.size(); ++i) cotangents.push_back(reverse.cotangent(i));
  return sparse_graph(reverse, cotangents);
}

SparseTensors push_forward_through(const GraphData& graph, const Tensors& inputs,
                                   const SparseTensors& tangents) {
  return pushforward_of(graph, presence_of(tangents))
      .replay(chained(inputs, without_gaps(tangents)));
}

SparseTensors pull_back_through(const GraphData& graph, const Tensors& inputs, const Flags& needed,
                                const SparseTensors& cotangents) {
  return pullback_of(graph, needed, presence_of(cotangents))
      .replay(chained(inputs, without_gaps(cotangents)));
}

Flags floats_among(const Tensors& tensors) {
  Flags flags;
  for (const Tensor& tensor : tensors) flags.push_back(is_float(tensor.dtype()));
  return flags;
}

Tensors with_zeros(const SparseTensors& sparse, const Tensors& primals, const Flags& wanted) {
  Tensors dense;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::optional<Tensor>& element = sparse[i];
    if (wanted[i]) dense.push_back(element.has_value() ? *element : zeros_like(primals[i]));
  }
  return dense;
}

}  // namespace plait::internal
