#include "plait/rewrite/batching/custom_calls.h"

#include "plait/trace/custom_registry.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

Tensors by_rule(const Node& node, const BoundCustomOp& op, const CustomSignature& example,
                const Batch& operands) {
  const auto call = [&](const Tensors& tensors) {
    return custom_call(node.attributes.text("name"), tensors, example.attributes);
  };
  if (op->core_rank) return call(operands.all_mapped());
  if (op->vmap) {
    return op.call([&] {
      return call_users(op->vmap, CustomSite{example, operands.tensors}, operands.is_mapped);
    });
  }
  const auto step = [&](const Tensors& elements) {
    Tensors tensors = operands.tensors;
    for (size_t i = 0, next = 0; i < tensors.size(); ++i) {
      if (operands.is_mapped[i]) tensors[i] = elements[next++];
    }
    return call(tensors);
  };
  return record_scan(step, {}, flagged(operands.tensors, operands.is_mapped), operands.size,
                     /*reverse=*/false);
}

}  // namespace

Tensors map_custom_call(const Node& node, const Batch& operands) {
  const BoundCustomOp op = custom_op_of(node);
  Types types = types_of(operands.tensors);
  for (size_t i = 0; i < types.size(); ++i) {
    if (operands.is_mapped[i]) types[i].shape = without(types[i].shape, {0});
  }
  const CustomSignature example = signature_of(node.attributes, types);
  const Tensors results = by_rule(node, op, example, operands);
  if (results.size() != example.results.size()) {
    op.fail_here("under vmap it gives ", results.size(), " result(s), not ", example.results.size(),
                 ".");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorType expected = {example.results[i].dtype,
                                 joined({operands.size}, example.results[i].shape)};
    if (Trace::is_unassigned(results[i]) || results[i].type() != expected) {
      op.fail_here("under vmap, result ", i, " must be ", to_string(expected), ".");
    }
  }
  return results;
}

}  // namespace plait::internal
