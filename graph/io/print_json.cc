// Graphs to JSON. docs/formats.md gives the fields.
#include <utility>

#include "absl/strings/escaping.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/json.h"

namespace plait::internal {
namespace {

// JavaScript and jq hold numbers as doubles, and would round anything larger.
constexpr int64_t kMaxExactInteger = int64_t{1} << 53;

OrderedJson json_of_graph(const GraphData& graph, WeightsWriter* weights, int depth);

// A float is tagged because many tools print 2.0 as 2.
struct AttributeToJson {
  WeightsWriter* weights;
  int depth;

  OrderedJson operator()(bool value) const { return value; }
  OrderedJson operator()(int64_t value) const {
    if (value >= -kMaxExactInteger && value <= kMaxExactInteger) return value;
    return {{"integer", absl::StrCat(value)}};
  }
  OrderedJson operator()(double value) const { return {{"float", json_of_real(value)}}; }
  OrderedJson operator()(const Ints& values) const {
    OrderedJson list = OrderedJson::array();
    for (const int64_t value : values) list.push_back((*this)(value));
    return list;
  }
  OrderedJson operator()(const std::string& text) const { return json_of_text(text); }
  OrderedJson operator()(DType dtype) const { return {{"dtype", to_string(dtype)}}; }
  OrderedJson operator()(const Graph& graph) const {
    return {{"graph", json_of_graph(graph.data(), weights, depth + 1)}};
  }
  OrderedJson operator()(const Array& array) const {
    OrderedJson tensor = json_of_type(array.type());
    if (const auto name = weights != nullptr ? weights->place(array) : std::nullopt) {
      tensor["external"] = *name;
    } else {
      const std::string_view bytes = bytes_of(array);
      tensor["data"] = absl::Base64Escape({bytes.data(), bytes.size()});
    }
    return {{"array", std::move(tensor)}};
  }
};

OrderedJson json_of_definition(const GraphData& graph, ValueId value, OrderedJson fields = {}) {
  fields["id"] = value;
  fields.update(json_of_type(graph.types[value]));
  return fields;
}

OrderedJson json_of_node(const GraphData& graph, const Node& node, const AttributeToJson& convert) {
  OrderedJson json = {{"op", info(node.op).name}, {"operands", node.operands}};
  json["results"] = OrderedJson::array();
  for (const ValueId result : node.results) {
    json["results"].push_back(json_of_definition(graph, result));
  }
  for (const auto& [name, value] : node.attributes) {
    json["attributes"][name] = std::visit(convert, value);
  }
  if (node.pinned) json["pinned"] = true;
  const auto& [file, line, scope, made_by, forward] = node.provenance;
  if (!file.empty()) json["file"] = json_of_text(file);
  if (line != 0) json["line"] = line;
  if (!scope.empty()) json["scope"] = json_of_text(scope);
  if (!made_by.empty()) json["made_by"] = json_of_text(made_by);
  if (forward != kNoNode && !graph.nodes[forward].results.empty()) {
    json["forward"] = graph.nodes[forward].results[0];
  }
  return json;
}

OrderedJson json_of_graph(const GraphData& graph, WeightsWriter* weights, int depth) {
  check_graph_depth(depth);
  OrderedJson json;
  for (const char* list : {"transforms", "inputs", "nodes", "outputs"}) {
    json[list] = OrderedJson::array();
  }
  for (const std::string& name : graph.transforms) json["transforms"].push_back(json_of_text(name));
  for (const auto& [name, value] : graph.inputs) {
    json["inputs"].push_back(json_of_definition(graph, value, {{"name", json_of_text(name)}}));
  }
  for (const Node& node : graph.nodes) {
    json["nodes"].push_back(json_of_node(graph, node, {weights, depth}));
  }
  for (const auto& [name, value] : graph.outputs) {
    json["outputs"].push_back({{"name", json_of_text(name)}, {"id", value}});
  }
  return json;
}

}  // namespace

std::string write_json_form(const GraphData& graph, WeightsWriter* weights) {
  OrderedJson body = json_of_graph(graph, weights, 0);
  OrderedJson file = {{"plait", kFormatVersion}};
  // The weights file has a name only once all constants have been seen.
  const std::string weights_file = weights != nullptr ? weights->file_name() : "";
  if (!weights_file.empty()) file["weights"] = json_of_text(weights_file);
  file["graph"] = std::move(body);
  return print_json(file);
}

}  // namespace plait::internal
