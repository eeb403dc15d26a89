// A Jacobian is a pushforward or a pullback, mapped over the unit vectors of one leaf at a time.
#include "plait/rewrite/jacobian.h"

#include <string>

#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/rewrite/autodiff/forward_mode.h"
#include "plait/rewrite/autodiff/reverse_mode.h"
#include "plait/rewrite/batching/vmap.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// From the graph's inputs and the tangent of one of them to the tangent of each output.
GraphData pushforward_of(const GraphData& graph, size_t input) {
  ForwardMode forward(graph, {input});
  Tensors tangents;
  for (size_t i = 0; i < graph.outputs.size(); ++i) tangents.push_back(forward.dense_tangent(i));
  return without_dead_nodes(forward.joint_graph(tangents, names_of(graph.outputs)));
}

// From the graph's inputs and the cotangent of one output to the cotangent of each input in `wrt`.
GraphData pullback_of(const GraphData& graph, size_t output, const std::vector<size_t>& wrt) {
  ReverseMode reverse(graph, wrt);
  reverse.seed_with_new_input(output, "cotangent");
  reverse.sweep();
  Tensors gradients;
  std::vector<std::string> names;
  for (const size_t input : wrt) {
    gradients.push_back(reverse.gradient(input));
    names.push_back(absl::StrCat("grad.", names.size()));
  }
  return without_dead_nodes(reverse.joint_graph(gradients, names));
}

// All unit vectors of `type`, along a new first axis.
Tensor unit_vectors(const TensorType& type) {
  const int64_t count = type.num_elements();
  const Tensor positions = iota(count);
  const Tensor identity = cast(unsqueeze(positions, 1) == positions, type.dtype);
  return reshape(identity, inserted(type.shape, 0, count));
}

// The outputs of `linear` for each unit vector as its last input, along a new first axis.
Tensors on_unit_vectors(const TransformCall& call, GraphData linear, const FlatArguments& arguments,
                        Tensors closures) {
  const NamedValue seed = linear.inputs.back();
  const TensorType type = linear.types[seed.value];
  const Graph mapped =
      value_or_throw(vmap(finish_pass(std::move(linear), call.name),
                          {.size = type.num_elements(), .axes = {{seed.name, 0}}}));
  closures.push_back(unit_vectors(type));
  return replay_inner(call, mapped, arguments.leaves.values, closures);
}

}  // namespace

Tensors jacobian_flat(const TransformCall& call, JacobianMode mode, const FlatFunction& fn,
                      const FlatArguments& arguments, const std::vector<size_t>& chosen) {
  const Call user(call.name, call.location);
  const std::vector<size_t> wrt = chosen_inputs(call, arguments, chosen);
  const InnerGraph inner =
      capture_inner(call, Nesting::derivative, fn, argument_types(call, arguments));
  const GraphData& graph = inner.graph.data();
  for (const auto& [name, value] : graph.outputs) {
    if (is_float(graph.types[value].dtype)) continue;
    user.fail("the result '", name, "' is ", to_string(graph.types[value]),
              ", but only floats have a Jacobian.");
  }

  Tensors blocks(graph.outputs.size() * wrt.size());
  const auto set_block = [&](size_t row, size_t column, const Tensor& block) {
    const Shape& output = graph.types[graph.outputs[row].value].shape;
    const Shape& input = graph.types[graph.inputs[wrt[column]].value].shape;
    blocks[row * wrt.size() + column] = reshape(block, joined(output, input));
  };
  if (mode == JacobianMode::forward) {
    for (size_t column = 0; column < wrt.size(); ++column) {
      const Tensors parts =
          on_unit_vectors(call, pushforward_of(graph, wrt[column]), arguments, inner.closures);
      for (size_t row = 0; row < parts.size(); ++row) {
        set_block(row, column, move_axis(parts[row], 0, -1));
      }
    }
  } else {
    for (size_t row = 0; row < graph.outputs.size(); ++row) {
      const Tensors parts =
          on_unit_vectors(call, pullback_of(graph, row, wrt), arguments, inner.closures);
      for (size_t column = 0; column < parts.size(); ++column) {
        set_block(row, column, parts[column]);
      }
    }
  }
  return blocks;
}

}  // namespace plait::internal
