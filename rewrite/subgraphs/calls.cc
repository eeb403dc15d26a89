// The user's side of checkpoints, composites and custom derivatives.
#include "plait/graph/type_rules/subgraph.h"
#include "plait/rewrite/subgraphs/checkpoint.h"
#include "plait/rewrite/subgraphs/composite.h"
#include "plait/rewrite/subgraphs/custom_derivatives.h"
#include "plait/trace/matching_trees.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

Tensors call_flat(Op op, const TransformCall& call, const FlatFunction& fn,
                  const FlatArguments& arguments, Attributes attributes) {
  const Call user(call.name, call.location);
  for (const Tensor& argument : arguments.leaves.values) user.type_of(argument);
  return record_call(
      op, [&](const Tensors& inputs) { return call_users(fn, inputs).values; },
      arguments.leaves.values, std::move(attributes));
}

// What a rule gave, with zeros where it gave nothing and where the primal has no derivative.
Tensors checked_derivatives(Leaves<Tensor> given, const TreeType& primals) {
  for (size_t i = 0; given.paths == primals.paths && i < given.values.size(); ++i) {
    const auto& [dtype, shape] = primals.types[i];
    Tensor& leaf = given.values[i];
    if (Trace::is_unassigned(leaf) || !is_float(dtype)) leaf = zeros(shape, dtype);
  }
  const char* owner = "what the rule returns";
  check_same_tree(
      given.paths == primals.paths ? tree_type_of(owner, given) : TreeType{owner, given.paths, {}},
      primals, /*floats_convert=*/true);
  return given.values;
}

Tensors custom_flat(Op op, std::source_location location, const FlatFunction& fn,
                    const FlatFunction& rule, const FlatArguments& arguments) {
  const Call user(info(op).name, location);
  if (arguments.leaves.values.empty()) {
    user.fail("the function has no argument for the rule to apply to.\nPass the tensors to it ",
              "instead of capturing them.");
  }
  TreeType primals = tree_type_of("the arguments", arguments.leaves);
  const auto body = [&](const Tensors& inputs) {
    const Leaves<Tensor> result = call_users(fn, inputs);
    if (op == Op::custom_jvp) primals = tree_type_of("the result", result);
    return result.values;
  };
  const auto derivative = [&](const Tensors& inputs) {
    return checked_derivatives(call_users(rule, inputs), primals);
  };
  return record_custom(op, body, derivative, arguments.leaves.values);
}

}  // namespace

Tensors checkpoint_flat(const TransformCall& call, const FlatFunction& fn,
                        const FlatArguments& arguments) {
  return call_flat(Op::checkpoint, call, fn, arguments, {});
}

Tensors composite_flat(const TransformCall& call, const FlatFunction& decomposition,
                       const FlatArguments& arguments, const std::string& name,
                       const CompositeOptions& options) {
  const Attributes label = {{"name", name}};
  return call_flat(Op::composite, call, decomposition, arguments,
                   options.cast_class ? with_cast_class(label, *options.cast_class) : label);
}

Tensors custom_vjp_flat(std::source_location location, const FlatFunction& fn,
                        const FlatFunction& rule, const FlatArguments& arguments) {
  return custom_flat(Op::custom_vjp, location, fn, rule, arguments);
}

Tensors custom_jvp_flat(std::source_location location, const FlatFunction& fn,
                        const FlatFunction& rule, const FlatArguments& arguments) {
  return custom_flat(Op::custom_jvp, location, fn, rule, arguments);
}

}  // namespace plait::internal
