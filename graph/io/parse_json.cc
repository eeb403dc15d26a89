// JSON to graphs. An error that is not one of syntax gives a path, such as graph.nodes[3].op.
#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "nlohmann/json.hpp"
#include "plait/graph/core/element.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/json_document.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/prescan.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

using Json = nlohmann::json;

// A subgraph is five values deeper. The slack lets the reader name the limit on subgraphs.
constexpr size_t kMaxJsonDepth = 5 * (kMaxGraphDepth + 8);

// The way from `from` to `target`, such as ".graph.nodes[3].op".
std::optional<std::string> find_path(const Json& from, const Json* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  size_t index = 0;
  for (auto item = from.begin(); item != from.end(); ++item, ++index) {
    const std::optional<std::string> rest = find_path(*item, target);
    if (!rest) continue;
    return from.is_array() ? absl::StrCat("[", index, "]", *rest)
                           : absl::StrCat(".", quote_if_needed(item.key()), *rest);
  }
  return std::nullopt;
}

// A JSON value that can tell where it is. Each reader fails on a value of another kind.
class Field {
 public:
  Field(const Json& json, const Json& root) : json_(&json), root_(&root) {}

  const Json& json() const { return *json_; }
  bool has(const std::string& key) const { return json_->contains(key); }

  template <class... Pieces>
  [[noreturn]] void fail_here(const Pieces&... pieces) const {
    fail(location(), pieces...);
  }
  template <class Body>
  auto located(const Body& body) const {
    try {
      return body();
    } catch (const Error& error) {
      fail_with(error.code(), location(), error.what());
    }
  }

  Field operator[](const std::string& key) const {
    if (!has(key)) fail_here("expected an object with the field ", quote(key), ".");
    return {json_->at(key), *root_};
  }
  std::vector<std::string> keys() const {
    if (!json_->is_object()) fail_here("expected an object.");
    std::vector<std::string> keys;
    for (auto item = json_->begin(); item != json_->end(); ++item) keys.push_back(item.key());
    return keys;
  }
  // A mistyped field that is optional would otherwise be dropped without a word.
  void allow_only(const std::vector<std::string>& known) const {
    for (const std::string& key : keys()) {
      if (std::ranges::count(known, key) > 0) continue;
      fail_here("the field ", quote(key), " is unknown.", did_you_mean(key, known));
    }
  }
  std::vector<Field> items() const {
    if (!json_->is_array()) fail_here("expected a list.");
    std::vector<Field> items;
    for (const Json& item : *json_) items.emplace_back(item, *root_);
    return items;
  }

  bool flag() const {
    if (!json_->is_boolean()) fail_here("expected true or false.");
    return json_->get<bool>();
  }
  int64_t integer() const {
    int64_t value = 0;
    if (has("integer") && absl::SimpleAtoi((*this)["integer"].string(), &value)) return value;
    // Some tools write 2 as 2.0.
    if (const double real = json_->is_number_float() ? json_->get<double>() : 0.5;
        real == std::trunc(real) && std::abs(real) < 0x1p53) {
      return static_cast<int64_t>(real);
    }
    if (!json_->is_number_integer() || (json_->is_number_unsigned() && json_->get<int64_t>() < 0)) {
      fail_here("expected an integer of 64 bits.");
    }
    return json_->get<int64_t>();
  }
  int64_t size(const DimNames& names) const {
    if (!has("size")) return integer();
    allow_only({"size"});
    const std::string& text = (*this)["size"].string();
    return located([&] { return parse_whole_dim(text, names); });
  }
  Ints sizes(const DimNames& names) const {
    Ints values;
    for (const Field& item : items()) values.push_back(item.size(names));
    return values;
  }
  double real() const {
    // jq prints -0.0 as -0, which parses as the one zero that is not unsigned.
    if (json_->type() == Json::value_t::number_integer && *json_ == 0) return -0.0;
    if (json_->is_number()) return json_->get<double>();
    const std::optional<Scalar> value = parse_scalar(string());
    if (!value || !value->is_float()) fail_here(R"(expected a number, "inf", "-inf" or "nan".)");
    return value->to_double();
  }
  const std::string& string() const {
    if (!json_->is_string()) fail_here("expected a string.");
    return json_->get_ref<const std::string&>();
  }
  std::string base64() const {
    std::string bytes;
    if (!absl::Base64Unescape(string(), &bytes)) fail_here("this is not valid base64.");
    return bytes;
  }
  std::string text() const { return has("base64") ? (*this)["base64"].base64() : string(); }
  DType dtype() const {
    const auto name_of = [](DType dtype) { return to_string(dtype); };
    const auto* dtype = std::ranges::find(kAllDTypes, string(), name_of);
    if (dtype == kAllDTypes.end()) fail_here("the element type ", quote(string()), " is unknown.");
    return *dtype;
  }
  Role role() const {
    const std::optional<Role> role = role_named(string());
    if (!role) fail_here("the role ", quote(string()), " is unknown.");
    return *role;
  }
  TensorType type(const DimNames& names) const {
    TensorType type{(*this)["dtype"].dtype(), (*this)["shape"].sizes(names)};
    located([&] { check_graph_shape(type.shape); });
    return type;
  }

 private:
  std::string location() const {
    const std::string path = find_path(*root_, json_).value_or("");
    return path.empty() ? "" : path.substr(1) + ": ";
  }

  const Json* json_;
  const Json* root_;
};

// Reads one graph, and makes another Reader for each subgraph, which has ids of its own.
class Reader {
 public:
  Reader(WeightsReader& weights, int depth, DimNames names = {})
      : weights_(weights), depth_(depth), names_(std::move(names)) {}

  GraphData read_graph(const Field& graph) && {
    check_graph_depth(depth_);
    graph.allow_only({"transforms", "sizes", "inputs", "nodes", "outputs"});
    if (graph.has("sizes")) read_sizes(graph["sizes"]);
    if (graph.has("transforms")) {
      for (const Field& name : graph["transforms"].items())
        graph_.transforms.push_back(name.text());
    }
    for (const Field& input : graph["inputs"].items()) {
      input.allow_only({"name", "id", "dtype", "shape", "role"});
      define(input["id"], {graph_.add_input(input["name"].text(), input.type(names_)), kNoNode});
      if (input.has("role")) graph_.set_role(input["name"].text(), input["role"].role());
    }
    for (const Field& node : graph["nodes"].items()) add_node(node);
    for (const Field& output : graph["outputs"].items()) {
      output.allow_only({"name", "id"});
      graph_.outputs.push_back({output["name"].text(), use(output["id"]).value});
    }
    return std::move(graph_);
  }

 private:
  struct Definition {
    ValueId value;
    NodeId node;
  };

  void define(const Field& id, Definition definition) {
    if (!values_.emplace(id.integer(), definition).second) {
      id.fail_here(id.integer(), " is defined twice.");
    }
  }
  Definition use(const Field& id) const {
    const auto entry = values_.find(id.integer());
    if (entry == values_.end()) id.fail_here(id.integer(), " is not defined before this.");
    return entry->second;
  }

  void add_node(const Field& field) {
    field.allow_only({"op", "operands", "results", "attributes", "pinned", "file", "line", "scope",
                      "made_by", "forward"});
    const Field op = field["op"];
    const std::string& name = op.string();
    Node node{.op = field.located([&] { return op_named(name); }),
              .pinned = field.has("pinned") && field["pinned"].flag(),
              .provenance = read_provenance(field)};
    for (const Field& id : field["operands"].items()) node.operands.push_back(use(id).value);
    if (field.has("attributes")) {
      const Field attributes = field["attributes"];
      for (const std::string& key : attributes.keys()) {
        node.attributes.set(key, read_attribute(attributes[key]));
      }
    }
    // The verifier compares these types with the op's rule.
    for (const Field& result : field["results"].items()) {
      result.allow_only({"id", "dtype", "shape"});
      node.results.push_back(static_cast<ValueId>(graph_.types.size()));
      graph_.types.push_back(result.type(names_));
      define(result["id"], {node.results.back(), static_cast<NodeId>(graph_.nodes.size())});
    }
    graph_.nodes.push_back(std::move(node));
  }

  Provenance read_provenance(const Field& node) const {
    const auto text = [&](const char* key) { return node.has(key) ? node[key].text() : ""; };
    const int64_t line = node.has("line") ? node["line"].integer() : 0;
    if (!std::in_range<int32_t>(line)) node.fail_here("the line number is too large.");
    return {.file = text("file"),
            .line = static_cast<int32_t>(line),
            .scope = text("scope"),
            .made_by = text("made_by"),
            .forward = node.has("forward") ? use(node["forward"]).node : kNoNode};
  }

  void read_sizes(const Field& sizes) {
    if (!sizes.json().is_object()) sizes.fail_here("expected an object.");
    for (const auto& entry : sizes.json().items()) {
      const Field field = sizes[entry.key()];
      const Ints bounds = field.sizes({});
      if (bounds.size() != 2) field.fail_here("a size has two bounds.");
      field.located([&] { declare_size(names_, entry.key(), {bounds[0], bounds[1]}); });
    }
  }

  Attribute read_attribute(const Field& field) const {
    const Json& json = field.json();
    if (json.is_boolean()) return field.flag();
    if (json.is_number_float()) return field.real();
    if (json.is_number() || field.has("integer") || field.has("size")) return field.size(names_);
    if (json.is_string() || field.has("base64")) return field.text();
    if (json.is_array()) return field.sizes(names_);
    if (json.size() == 1) {
      if (field.has("float")) return field["float"].real();
      if (field.has("dtype")) return field["dtype"].dtype();
      if (field.has("array")) return read_array(field["array"]);
      if (field.has("graph"))
        return Graph(Reader(weights_, depth_ + 1, names_).read_graph(field["graph"]));
    }
    field.fail_here("this is no kind of attribute.");
  }

  Array read_array(const Field& field) const {
    const bool is_external = field.has("external");
    field.allow_only({"dtype", "shape", is_external ? "external" : "data"});
    const TensorType type = field.type({});
    const std::string content = is_external ? field["external"].string() : field["data"].base64();
    return field.located([&] {
      if (is_external) return weights_.find(content, type);
      return value_or_throw(Array::from_bytes(type, content.data(), content.size()));
    });
  }

  WeightsReader& weights_;
  int depth_;
  DimNames names_;
  GraphData graph_;
  // std::hash would let a file choose ids that all fall in one bucket.
  std::unordered_map<int64_t, Definition, absl::Hash<int64_t>> values_;
};

[[noreturn]] void fail_on(const JsonFault& fault, std::string_view text) {
  using Kind = JsonFault::Kind;
  const Scanner in(text);
  const size_t at = std::min(fault.position, text.size());
  if (fault.kind == Kind::large_number) in.fail_at(at, "a number is too large for a double.");
  if (fault.kind == Kind::repeated_key) {
    in.fail_at(at, "the field ", quote(fault.detail), " is given twice.");
  }
  if (fault.kind == Kind::too_deep) {
    in.fail_at(at, "the JSON nests too deep. Subgraphs may nest ", kMaxGraphDepth, " deep.");
  }
  in.fail_at(at, "this is not valid JSON: ", fault.detail, ".");
}

}  // namespace

Graph read_json_form(std::string_view text, WeightsReader& weights) {
  prescan_text(text, Form::json);
  JsonDocument document;
  if (const auto fault =
          document.parse(text, {.max_depth = kMaxJsonDepth, .allow_comments = true})) {
    fail_on(*fault, text);
  }
  const Field file(document.root(), document.root());
  if (!file.has("plait")) fail("this JSON is not a Plait graph: it has no field \"plait\".");
  check_format_version(file["plait"].integer());
  file.allow_only({"plait", "weights", "graph"});
  if (file.has("weights")) weights.open(file["weights"].text());
  GraphData graph = Reader(weights, 0).read_graph(file["graph"]);
  check_file_limits(graph);
  check_graph(graph);
  return Graph(std::move(graph));
}

}  // namespace plait::internal
