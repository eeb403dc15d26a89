#include <nlohmann/json.hpp>

#include "plait/graph/diff/alignment.h"
#include "plait/graph/diff/diff.h"
#include "plait/graph/fail.h"
#include "plait/graph/io/scanner.h"

namespace plait {
namespace internal {
namespace {

using Json = nlohmann::ordered_json;

// Every string is printable, and so valid UTF-8.
Json json_of_item(const Outline& outline, const std::vector<std::string>& lines, ItemId id) {
  if (id == kNoItem) return nullptr;
  const Item& item = outline[id];
  Json types = Json::array();
  for (const TensorType& type : outline.types(id)) types.push_back(to_string(type));
  Json json = {{"name", outline.name(id)},
               {"op", outline.op_name(id)},
               {"types", types},
               {"text", lines[id]}};
  if (item.node != nullptr) {
    json["source"] = source_line(item.node->provenance);
    json["scope"] = printable(item.node->provenance.scope);
  }
  return json;
}

Json json_of_changes(const Alignment& alignment) {
  Json changes = Json::array();
  if (alignment.changes.empty()) return changes;
  const std::vector<std::string> old_lines = alignment.before.lines();
  const std::vector<std::string> new_lines = alignment.after.lines();
  for (const Change& change : alignment.changes) {
    Json subgraphs = Json::object();
    for (const auto& [name, inner] : change.subgraphs) subgraphs[name] = json_of_changes(*inner);
    changes.push_back({{"change", change.verb()},
                       {"before", json_of_item(alignment.before, old_lines, change.before)},
                       {"after", json_of_item(alignment.after, new_lines, change.after)},
                       {"aspects", change.aspects},
                       {"notes", change.notes},
                       {"subgraphs", subgraphs}});
  }
  return changes;
}

}  // namespace
}  // namespace internal

std::string to_json(const GraphDiff& difference) {
  absl::StatusOr<std::string> text = internal::guarded([&] {
    const internal::ChangeCounts counts = count_changes(difference.alignment());
    const internal::Json json = {{"same", difference.empty()},
                                 {"added", counts.added},
                                 {"removed", counts.removed},
                                 {"changed", counts.changed},
                                 {"changes", internal::json_of_changes(difference.alignment())}};
    return json.dump(2) + "\n";
  });
  if (text.ok()) return *std::move(text);
  return absl::StrCat(R"({"same": )", difference.empty() ? "true" : "false",
                      R"(, "error": "cannot print the difference"})", "\n");
}

}  // namespace plait
