#include <set>
#include <string_view>

#include "plait/graph/builtin_calls.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/ir.h"
#include "plait/graph/named_sizes.h"

namespace plait::internal {
namespace {

void check_names(const std::vector<NamedValue>& values, const char* kind) {
  std::set<std::string_view> names;
  for (const NamedValue& value : values) {
    if (value.name.empty()) fail("an ", kind, " has no name.");
    if (!names.insert(value.name).second) fail("two ", kind, "s are named '", value.name, "'.");
  }
}

void check_defined(ValueId value, ValueId defined) {
  if (value < 0 || value >= defined) fail("reads %", value, ", which is not defined before it.");
}

void define(const GraphData& graph, ValueId value, ValueId& defined) {
  if (value != defined || value >= std::ssize(graph.types)) {
    fail("defines %", value, " where %", defined, " is next.");
  }
  check_graph_shape(graph.types[value].shape);
  ++defined;
}

void check_node(const GraphData& graph, NodeId id, ValueId& defined, bool is_lowered) {
  const Node& node = graph.nodes[id];
  for (const ValueId operand : node.operands) check_defined(operand, defined);
  for (const auto& [name, value] : node.attributes) {
    if (const Graph* subgraph = std::get_if<Graph>(&value))
      check_graph(subgraph->data(), is_lowered);
  }
  if (!is_lowered && node.attributes.find("accumulator") != nullptr)
    fail("has no attribute 'accumulator'.");
  if (!is_lowered && node.op == Op::custom_call &&
      node.attributes.text("name").starts_with(kBuiltinPrefix)) {
    fail("a name that begins with 'plait.' is the planner's.");
  }
  const Types expected = infer_types(node.op, graph.types_of(node.operands), node.attributes);
  if (expected.size() != node.results.size()) {
    fail("has ", expected.size(), " result(s), not ", node.results.size(), ".");
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    define(graph, node.results[i], defined);
    if (graph.types[node.results[i]] != expected[i]) {
      fail("gives ", to_string(expected[i]), ", not ", to_string(graph.types[node.results[i]]),
           ".");
    }
  }
  if (node.provenance.forward < kNoNode || node.provenance.forward >= id) {
    fail("its forward node, ", node.provenance.forward, ", does not come before it.");
  }
}

}  // namespace

void check_roles(const GraphData& graph) {
  size_t with_a_role = 0;
  for (const auto& [name, value] : graph.inputs) {
    const Role role = graph.role(name);
    const TensorType& type = graph.types[value];
    if (role != Role::data) ++with_a_role;
    if (role == Role::trainable && !is_float(type.dtype)) {
      fail("the input '", name, "' is ", to_string(type), ", but only floats are trainable.");
    }
    if (role == Role::key && (type.dtype != u32 || type.rank() == 0 || type.shape.back() != 2)) {
      fail("the input '", name, "' is ", to_string(type), ", but a key is u32[2].");
    }
  }
  if (with_a_role != graph.roles.size()) fail("a role belongs to no input.");
}

void check_graph(const GraphData& graph, bool is_lowered) {
  check_names(graph.inputs, "input");
  check_names(graph.outputs, "output");
  ValueId defined = 0;
  for (const NamedValue& input : graph.inputs) define(graph, input.value, defined);
  check_roles(graph);
  if (!is_lowered) names_in(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    try {
      check_node(graph, id, defined, is_lowered);
    } catch (const Error& error) {
      const Node& node = graph.nodes[id];
      fail(location_prefix(node.provenance), "node ", id, ": ", info(node.op).name, ": ",
           error.what());
    }
  }
  if (defined != std::ssize(graph.types)) fail("%", defined, " has a type but no definition.");
  for (const NamedValue& output : graph.outputs) {
    if (output.value < 0 || output.value >= defined) {
      fail("the output '", output.name, "' is %", output.value, ", which is not defined.");
    }
  }
}

}  // namespace plait::internal
