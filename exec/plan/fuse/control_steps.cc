
#include "plait/exec/plan/fuse/steps.h"
#include "plait/exec/plan/ir/walk.h"
#include "plait/rewrite/sharding/accumulation.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

Control control_for(const Node& node, Draft& draft) {
  const Attributes& attributes = node.attributes;
  Control control{.op = node.op};
  Donors donors;
  if (node.op == Op::scan && draft.options.savings) {
    const auto carries = static_cast<size_t>(attributes.integer("carries"));
    control.in_place = only_accumulates(subgraph_of(attributes), carries);
    for (size_t i = 0; control.in_place && i < carries; ++i) donors[i] = i;
  }
  for (const char* name : {"if_true", "if_false", "body", "condition"}) {
    if (attributes.find(name) == nullptr) continue;
    control.bodies.push_back(draft.plan_body(attributes.graph(name), donors, draft.tables));
  }
  if (node.op == Op::cond) return control;
  control.carries = attributes.integer("carries");
  control.shared = node.operands.size() - control.carries;
  if (node.op == Op::scan) {
    control.shared = attributes.integer("shared");
    control.length = attributes.integer("length");
    control.reverse = attributes.flag("reverse");
  }
  return control;
}

}  // namespace

Fence fence_for(const Node& barrier, Storage& storage) {
  Fence fence;
  for (size_t i = 0; i < barrier.operands.size(); ++i) {
    if (storage.values().type(barrier.operands[i]).num_elements() == 0) continue;
    fence.buffers.insert(storage.alias(barrier.results[i], barrier.operands[i]));
  }
  return fence;
}

Step control_step(const Node& node, Storage& storage, Draft& draft) {
  Step step{control_for(node, draft)};
  for (const ValueId operand : node.operands) {
    step.arguments.push_back({storage.require_row_major(operand)});
  }
  for (const ValueId result : node.results)
    step.arguments.push_back(storage.written_row_major(result));
  const ControlScratch scratch(std::get<Control>(step.work));
  step.arguments.push_back(
      {.buffer = storage.new_buffer({u8, {scratch.bytes}}), .is_written = true});
  return step;
}

}  // namespace plait::internal
