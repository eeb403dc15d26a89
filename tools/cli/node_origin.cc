#include "plait/tools/cli/node_origin.h"

#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
#include "plait/debug/values/table.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/diff/outline.h"
#include "plait/graph/io/scanner.h"
#include "plait/rewrite/passes/value_names.h"
#include "plait/tools/cli/cast_origin.h"

namespace plait::internal::cli {
namespace {

constexpr size_t kMaxListedReaders = 8;

Graph subgraph_of(const Place& place, const std::string& attribute) {
  std::vector<std::string> names;
  if (const Node* node = node_at(place)) {
    for (const auto& [name, value] : node->attributes) {
      if (!std::holds_alternative<Graph>(value)) continue;
      if (names.emplace_back(name) == attribute) return std::get<Graph>(value);
    }
  }
  fail("--node: ", name_of(place), " has no subgraph '", attribute, "'.",
       names.empty() ? "" : " It has: " + absl::StrJoin(names, ", ") + ".");
}

// The lines of a place and of its neighbours.
struct Surroundings {
  explicit Surroundings(const Place& place) : outline(place.graph), lines(outline.lines()) {
    const NodeId producer = find_producers(outline.graph())[place.value];
    item = producer == kNoNode ? place.value : outline.item_of_node(producer);
    node = outline[item].node;
    for (const Wire& wire : outline[item].operands) operands.push_back(lines[wire.producer]);
    for (const Wire& wire : outline[item].uses) {
      if (readers.empty() || readers.back() != lines[wire.user])
        readers.push_back(lines[wire.user]);
    }
    if (node == nullptr) return;
    provenance = node->provenance;
    if (node->op == Op::cast) cast = explain_cast(outline, item);
  }

  Outline outline;
  std::vector<std::string> lines;
  ItemId item = kNoItem;
  const Node* node = nullptr;
  Provenance provenance;
  std::optional<CastOrigin> cast;
  std::vector<std::string> operands;
  std::vector<std::string> readers;
};

void add_rows(Rows& rows, const std::string& label, const std::vector<std::string>& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].empty()) rows.push_back({i == 0 ? label : "", values[i]});
  }
}

}  // namespace

Place find_place(const Graph& graph, const std::string& name) {
  Place place{graph};
  for (std::string rest = name;;) {
    // An input's name may have slashes of its own.
    if (const std::optional<ValueId> value = find_value(place.graph.data(), rest)) {
      place.value = *value;
      return place;
    }
    const size_t first = rest.find('/');
    const size_t second = rest.find('/', first + 1);
    const std::optional<ValueId> holder = find_value(place.graph.data(), rest.substr(0, first));
    if (!holder) value_named("--node", place.graph.data(), rest);  // fails
    if (second == std::string::npos) fail("--node: write a node in a subgraph as 7/body/3.");
    place.value = *holder;
    const std::string attribute = rest.substr(first + 1, second - first - 1);
    place = {subgraph_of(place, attribute), 0,
             absl::StrCat(place.prefix, *holder, "/", attribute, "/")};
    rest.erase(0, second + 1);
  }
}

std::string origin_as_text(const Place& place) {
  Surroundings around(place);
  const Provenance& provenance = around.provenance;
  Rows rows;
  if (around.node != nullptr) {
    rows.push_back({"source", provenance.file.empty() ? "unknown" : source_line(provenance)});
  }
  add_rows(rows, "scope", {printable(provenance.scope)});
  add_rows(rows, "made by", {printable(provenance.made_by)});
  if (provenance.forward != kNoNode) {
    add_rows(rows, "forward", {around.lines[around.outline.item_of_node(provenance.forward)]});
  }
  if (around.cast) add_rows(rows, "cast", {around.cast->rule + ": " + around.cast->explanation});
  if (around.node != nullptr && around.node->pinned) {
    add_rows(rows, "pinned", {"an autocast scope decided its types, and no outer one may"});
  }
  add_rows(rows, "operands", around.operands);
  if (const size_t count = around.readers.size(); count > kMaxListedReaders) {
    around.readers.resize(kMaxListedReaders);
    around.readers.push_back(absl::StrCat("and ", count - kMaxListedReaders, " more"));
  }
  if (around.readers.empty()) around.readers.emplace_back("nothing");
  add_rows(rows, "read by", around.readers);
  return around.lines[around.item] + "\n" + format_table(rows, "ll");
}

JsonObject origin_as_json(const Place& place) {
  const Surroundings around(place);
  const Provenance& provenance = around.provenance;
  const auto or_null = [](const std::string& text) {
    return text.empty() ? JsonValue() : json_of_text(text);
  };
  JsonValue forward;
  if (provenance.forward != kNoNode) {
    const Node& node = place.graph.data().nodes[provenance.forward];
    forward = JsonObject{{"id", node.results.at(0)}, {"op", info(node.op).name}};
  }
  JsonValue cast;
  if (around.cast) {
    cast = JsonObject{{"rule", around.cast->rule},
                      {"reader", or_null(around.cast->reader)},
                      {"cast_class", or_null(around.cast->cast_class)},
                      {"explanation", around.cast->explanation}};
  }
  const JsonObject definition = {{"name", name_of(place)},
                                 {"id", place.value},
                                 {"op", around.outline.op_name(around.item)},
                                 {"text", around.lines[around.item]}};
  return joined(joined(definition, json_of_type(place.graph.data().types[place.value])),
                {{"file", or_null(provenance.file)},
                 {"line", provenance.line == 0 ? JsonValue() : JsonValue(provenance.line)},
                 {"scope", or_null(provenance.scope)},
                 {"made_by", or_null(provenance.made_by)},
                 {"pinned", around.node != nullptr && around.node->pinned},
                 {"forward", forward},
                 {"cast", cast},
                 {"operands", json_list(around.operands)},
                 {"read_by", json_list(around.readers)}});
}

}  // namespace plait::internal::cli
