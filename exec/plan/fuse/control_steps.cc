#include "plait/exec/plan/fuse/control_steps.h"

#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/ir/walk.h"

namespace plait::internal {
namespace {

Fence fence_for(const Node& barrier, Storage& storage) {
  Fence fence;
  for (size_t i = 0; i < barrier.operands.size(); ++i) {
    if (storage.values().type(barrier.operands[i]).num_elements() == 0) continue;
    fence.buffers.insert(storage.alias(barrier.results[i], barrier.operands[i]));
  }
  return fence;
}

Control control_for(const Node& node, PlanOptions options, PlanTables& tables) {
  options.donors.clear();
  const Attributes& attributes = node.attributes;
  Control control{.op = node.op};
  for (const char* name : {"if_true", "if_false", "body", "condition"}) {
    if (attributes.find(name) == nullptr) continue;
    control.bodies.push_back(make_routine(attributes.graph(name), options, tables));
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

void add_control_step(const Node& node, const PlanOptions& options, Storage& storage,
                      PlanTables& tables) {
  if (node.op == Op::barrier) {
    Fence fence = fence_for(node, storage);
    storage.tasks().emplace_back(std::move(fence));
    return;
  }
  const auto layout = [&](ValueId value) {
    return row_major_layout(storage.values().type(value).shape);
  };
  Step step{control_for(node, options, tables)};
  for (const ValueId operand : node.operands) {
    step.arguments.push_back({storage.require(operand, layout(operand))});
  }
  for (const ValueId result : node.results) {
    step.arguments.push_back(storage.written(result, layout(result)));
  }
  const ControlScratch scratch(std::get<Control>(step.work));
  step.arguments.push_back(
      {.buffer = storage.new_buffer({u8, {scratch.bytes}}), .is_written = true});
  storage.add_step(std::move(step), node);
}

}  // namespace plait::internal
