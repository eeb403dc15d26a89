// Graphs to JSON. docs/formats.md gives the fields.
#include <utility>

#include "absl/strings/escaping.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/json.h"
#include "plait/graph/named_sizes.h"

namespace plait::internal {
namespace {

// JavaScript and jq hold numbers as doubles, and would round anything larger.
constexpr int64_t kMaxExactInteger = int64_t{1} << 53;

JsonValue json_of_graph(const GraphData& graph, WeightsWriter* weights, int depth);

// A float is tagged because many tools print 2.0 as 2.
struct AttributeToJson {
  WeightsWriter* weights;
  int depth;

  JsonValue operator()(bool value) const { return value; }
  JsonValue operator()(int64_t value) const {
    if (is_named(value) || (value >= -kMaxExactInteger && value <= kMaxExactInteger))
      return json_of_size(value);
    return JsonObject{{"integer", absl::StrCat(value)}};
  }
  JsonValue operator()(double value) const { return JsonObject{{"float", json_of_real(value)}}; }
  JsonValue operator()(const Ints& values) const { return json_list(values, *this); }
  JsonValue operator()(const std::string& text) const { return json_of_text(text); }
  JsonValue operator()(DType dtype) const { return JsonObject{{"dtype", to_string(dtype)}}; }
  JsonValue operator()(const Graph& graph) const {
    return JsonObject{{"graph", json_of_graph(graph.data(), weights, depth + 1)}};
  }
  JsonValue operator()(const Array& array) const {
    JsonObject tensor = json_of_type(array.type());
    if (const auto name = weights != nullptr ? weights->place(array) : std::nullopt) {
      tensor.emplace_back("external", *name);
    } else {
      const std::string_view bytes = bytes_of(array);
      tensor.emplace_back("data", absl::Base64Escape({bytes.data(), bytes.size()}));
    }
    return JsonObject{{"array", std::move(tensor)}};
  }
};

JsonObject json_of_definition(const GraphData& graph, ValueId value) {
  return joined({{"id", value}}, json_of_type(graph.types[value]));
}

JsonObject json_of_node(const GraphData& graph, const Node& node, const AttributeToJson& convert) {
  JsonObject json = {{"op", info(node.op).name}, {"operands", json_list(node.operands)}};
  json.emplace_back("results", json_list(node.results, [&](ValueId result) {
                      return json_of_definition(graph, result);
                    }));
  JsonObject attributes;
  for (const auto& [name, value] : node.attributes) {
    attributes.emplace_back(std::string(name), std::visit(convert, value));
  }
  if (!attributes.empty()) json.emplace_back("attributes", std::move(attributes));
  if (node.pinned) json.emplace_back("pinned", true);
  const auto& [file, line, scope, made_by, forward] = node.provenance;
  if (!file.empty()) json.emplace_back("file", json_of_text(file));
  if (line != 0) json.emplace_back("line", line);
  if (!scope.empty()) json.emplace_back("scope", json_of_text(scope));
  if (!made_by.empty()) json.emplace_back("made_by", json_of_text(made_by));
  if (forward != kNoNode && !graph.nodes[forward].results.empty()) {
    json.emplace_back("forward", graph.nodes[forward].results[0]);
  }
  return json;
}

JsonValue json_of_graph(const GraphData& graph, WeightsWriter* weights, int depth) {
  check_graph_depth(depth);
  const auto json_of_input = [&](const NamedValue& input) {
    JsonObject json =
        joined({{"name", json_of_text(input.name)}}, json_of_definition(graph, input.value));
    const Role role = graph.role(input.name);
    if (role != Role::data) json.emplace_back("role", to_string(role));
    return json;
  };
  const auto json_of_output = [](const NamedValue& output) {
    return JsonObject{{"name", json_of_text(output.name)}, {"id", output.value}};
  };
  // One by one, as a list in braces would copy the nodes.
  JsonObject json;
  json.emplace_back("transforms", json_list(graph.transforms, json_of_text));
  JsonObject sizes;
  for (const auto& [name, bounds] : depth == 0 ? names_in(graph) : DimNames())
    sizes.emplace_back(name, AttributeToJson{}(Ints{bounds.min, bounds.max}));
  if (!sizes.empty()) json.emplace_back("sizes", std::move(sizes));
  json.emplace_back("inputs", json_list(graph.inputs, json_of_input));
  json.emplace_back("nodes", json_list(graph.nodes, [&](const Node& node) {
                      return json_of_node(graph, node, {weights, depth});
                    }));
  json.emplace_back("outputs", json_list(graph.outputs, json_of_output));
  return json;
}

}  // namespace

std::string write_json_form(const GraphData& graph, WeightsWriter* weights) {
  JsonValue body = json_of_graph(graph, weights, 0);
  JsonObject file = {{"plait", kFormatVersion}};
  // The weights file has a name only once all constants have been seen.
  const std::string weights_file = weights != nullptr ? weights->file_name() : "";
  if (!weights_file.empty()) file.emplace_back("weights", json_of_text(weights_file));
  file.emplace_back("graph", std::move(body));
  return print_json(std::move(file));
}

}  // namespace plait::internal
