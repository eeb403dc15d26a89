#include "plait/trace/replayer.h"

#include <optional>

#include "plait/trace/casting.h"
#include "plait/trace/custom_registry.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {

namespace {

Scalar number_of(const Node& weak) {
  return weak.attributes.scalar(weak.op == Op::size ? "size" : "value");
}

}  // namespace

Replayer::Replayer(const GraphData& graph, const Tensors& inputs)
    : graph_(graph),
      producers_(find_producers(graph)),
      tensors_(graph.types.size()),
      new_nodes_(graph.nodes.size(), kNoNode) {
  if (inputs.size() != graph.inputs.size()) fail_internal("a replay has the wrong input count.");
  for (size_t i = 0; i < inputs.size(); ++i) tensors_[graph.inputs[i].value] = inputs[i];
}

Tensors Replayer::tensors_of(const ValueIds& values) const {
  Tensors result;
  result.reserve(values.size());
  for (const ValueId value : values) result.push_back(tensors_[value]);
  return result;
}

Tensors Replayer::outputs() const {
  Tensors result;
  for (const NamedValue& output : graph_.outputs) result.push_back(tensors_[output.value]);
  return result;
}

const Node* Replayer::producer(ValueId value) const {
  return producers_[value] == kNoNode ? nullptr : &graph_.nodes[producers_[value]];
}

ValueId Replayer::before_promotion(ValueId value) const {
  const Node* node = producer(value);
  const bool promoted =
      node != nullptr && node->op == Op::cast && node->attributes.text("reason") == kPromotionCast;
  return promoted ? node->operands[0] : value;
}

// A derivative rule may read a promoted value in an op that would not promote it, such as the log
// of a power's base. There the cast has to stay.
bool Replayer::promotion_is_derivable(const Node& node) const {
  if (node.pinned || node.op == Op::cast) return false;
  const OpInfo& op = info(node.op);
  DataOperands data;
  std::optional<DType> dtype;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (!op.is_data(i)) continue;
    const ValueId operand = node.operands[i];
    dtype = graph_.types[operand].dtype;
    const Node* source = producer(operand);
    if (source != nullptr && is_weak(source->op)) {
      data.numbers.push_back(largest_value_of(number_of(*source)));
      continue;
    }
    data.tensors.push_back(graph_.types[before_promotion(operand)].dtype);
    if (!op.promotes() && !is_float(data.tensors.back())) return false;
  }
  return dtype == promoted_type(op, data, node.attributes);
}

ValueIds Replayer::operands_before_promotion(const Node& node) const {
  ValueIds operands = node.operands;
  if (!promotion_is_derivable(node)) return operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (info(node.op).is_data(i)) operands[i] = before_promotion(operands[i]);
  }
  return operands;
}

Tensors Replayer::record_again(const Node& node) const {
  Trace& trace = Trace::current();
  Tensors tensors = tensors_of(node.operands);
  if (node.op == Op::cast) {
    const std::string& reason = node.attributes.text("reason");
    if (reason == kUserCast || reason == kRuleCast) {
      return trace.append(Op::cast, tensors, node.attributes);
    }
    return {trace.cast_if_needed(tensors[0], node.attributes.dtype("dtype"), reason.c_str())};
  }
  if (node.pinned) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const DType traced = graph_.types[node.operands[i]].dtype;
      tensors[i] = trace.cast_if_needed(tensors[i], traced, kAutocastCast);
    }
  }
  if (holds_subgraphs(node.op)) {
    return record_subgraphs_again(node, graph_.types_of(node.operands), tensors);
  }
  if (node.op == Op::custom_call) {
    return record_custom_call_again(node, graph_.types_of(node.operands), tensors);
  }
  if (node.pinned) return trace.append(node.op, tensors, node.attributes);

  const bool derive = promotion_is_derivable(node);
  std::vector<Operand> operands;
  std::optional<DType> traced;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const ValueId operand = node.operands[i];
    const bool is_data = info(node.op).is_data(i);
    const Node* source = producer(operand);
    if (is_data) traced = graph_.types[operand].dtype;
    if (!derive || !is_data) {
      operands.emplace_back(tensors[i]);
    } else if (source != nullptr && is_weak(source->op)) {
      operands.emplace_back(number_of(*source));
    } else {
      operands.emplace_back(tensors_[before_promotion(operand)]);
    }
  }
  return trace.record(node.op, operands, node.attributes, traced);
}

void Replayer::replay(NodeId id) {
  const Rewriting in_place_of = rewriting(id);
  bind(id, record_again(graph_.nodes[id]));
}

void Replayer::replay_all() {
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) replay(id);
}

Rewriting Replayer::rewriting(NodeId id, const std::string& made_by) const {
  const NodeId forward = graph_.nodes[id].provenance.forward;
  return Rewriting(graph_.nodes[id], made_by, forward == kNoNode ? kNoNode : new_nodes_[forward]);
}

void Replayer::bind(NodeId id, const Tensors& results) {
  const Node& node = graph_.nodes[id];
  for (size_t i = 0; i < node.results.size(); ++i) tensors_[node.results[i]] = results.at(i);
  // The node that gives the result is the last one recorded, but for a few trailing views.
  new_nodes_[id] = static_cast<NodeId>(std::ssize(Trace::current().graph().nodes) - 1);
}

Tensors replay_graph(const GraphData& graph, const Tensors& inputs) {
  Replayer replayer(graph, inputs);
  replayer.replay_all();
  return replayer.outputs();
}

Tensors inlined(const GraphData& body, const Tensors& operands) {
  Replayer replayer(body, operands);
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    const Node& node = body.nodes[id];
    const Rewriting in_place_of = replayer.rewriting(id, info(node.op).name);
    replayer.bind(
        id, Trace::current().append(node.op, replayer.tensors_of(node.operands), node.attributes));
  }
  return replayer.outputs();
}

Tensors add_inputs_of(const GraphData& graph) {
  Tensors inputs;
  for (const auto& [name, value] : graph.inputs) {
    inputs.push_back(Trace::current().add_input(name, graph.types[value]));
  }
  return inputs;
}

std::vector<std::string> names_of(const std::vector<NamedValue>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const NamedValue& value : values) names.push_back(value.name);
  return names;
}

}  // namespace plait::internal
