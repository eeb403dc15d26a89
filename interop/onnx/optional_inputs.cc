#include "plait/interop/onnx/optional_inputs.h"

#include <optional>
#include <utility>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal::onnx {
namespace {

constexpr std::string_view kOptional = "optional input ";
constexpr std::string_view kFixed = "fixed input ";

Graph graph_of(const Array& value) {
  GraphData body;
  const Node& node = body.add_node({.op = Op::constant, .attributes = {{"value", value}}});
  body.outputs.push_back({"value", node.results[0]});
  return Graph(std::move(body));
}

std::optional<std::string> input_name(const Node& node) {
  if (node.op != Op::composite || !node.operands.empty() || node.results.size() != 1) return {};
  const std::string& label = node.attributes.text("name");
  for (const std::string_view prefix : {kOptional, kFixed}) {
    if (label.starts_with(prefix)) return label.substr(prefix.size());
  }
  return {};
}

void check_is_unchanged(const Node& node, const std::string& name, const Array& value) {
  if (same_nodes(node.attributes.graph("body").data(), graph_of(value).data())) return;
  fail("the import has used the initialiser of the input ", quote(name),
       ", as for a shape. Import the model with --const ", printable(name), "=FILE.");
}

}  // namespace

void make_optional_input(Node& constant, const std::string& name, bool is_fixed) {
  constant.op = Op::composite;
  constant.attributes = {{"body", graph_of(constant.attributes.array("value"))},
                         {"name", std::string(is_fixed ? kFixed : kOptional) + name}};
}

std::map<std::string, TensorType> find_optional_inputs(const Graph& graph) {
  std::map<std::string, TensorType> inputs;
  for (const Node& node : graph.data().nodes) {
    if (const auto name = input_name(node)) inputs[*name] = graph.data().types[node.results[0]];
    for (const auto& [key, value] : node.attributes) {
      if (const Graph* body = std::get_if<Graph>(&value)) inputs.merge(find_optional_inputs(*body));
    }
  }
  return inputs;
}

Graph with_optional_inputs(const Graph& graph, const std::map<std::string, Array>& values) {
  if (values.empty()) return graph;
  GraphData data = graph.data();
  for (Node& node : data.nodes) {
    const std::optional<std::string> name = input_name(node);
    if (name && values.contains(*name)) {
      if (node.attributes.text("name").starts_with(kFixed)) {
        check_is_unchanged(node, *name, values.at(*name));
      }
      node.attributes.set("body", graph_of(values.at(*name)));
      continue;
    }
    for (const auto& [key, value] : Attributes(node.attributes)) {
      const Graph* body = std::get_if<Graph>(&value);
      if (body != nullptr) node.attributes.set(key, with_optional_inputs(*body, values));
    }
  }
  check_graph(data);
  return Graph(std::move(data));
}

}  // namespace plait::internal::onnx
