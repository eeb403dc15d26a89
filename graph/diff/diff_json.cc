#include "plait/graph/core/fail.h"
#include "plait/graph/diff/alignment.h"
#include "plait/graph/diff/diff.h"
#include "plait/graph/io/json_value.h"
#include "plait/graph/io/scanner.h"

namespace plait {
namespace internal {
namespace {

// Every string is printable, and so valid UTF-8.
JsonValue json_of_item(const Outline& outline, const std::vector<std::string>& lines, ItemId id) {
  if (id == kNoItem) return {};
  const Item& item = outline[id];
  JsonList types;
  for (const TensorType& type : outline.types(id)) types.emplace_back(to_string(type));
  JsonObject json = {{"name", outline.name(id)},
                     {"op", outline.op_name(id)},
                     {"types", types},
                     {"text", lines[id]}};
  if (item.node != nullptr) {
    json.emplace_back("source", source_line(item.node->provenance));
    json.emplace_back("scope", printable(item.node->provenance.scope));
  }
  return json;
}

JsonList json_of_changes(const Alignment& alignment) {
  JsonList changes;
  if (alignment.changes.empty()) return changes;
  const std::vector<std::string> old_lines = alignment.before.lines();
  const std::vector<std::string> new_lines = alignment.after.lines();
  for (const Change& change : alignment.changes) {
    JsonObject subgraphs;
    for (const auto& [name, inner] : change.subgraphs) {
      subgraphs.emplace_back(std::string(name), json_of_changes(*inner));
    }
    changes.emplace_back(
        JsonObject{{"change", change.verb()},
                   {"before", json_of_item(alignment.before, old_lines, change.before)},
                   {"after", json_of_item(alignment.after, new_lines, change.after)},
                   {"aspects", json_list(change.aspects)},
                   {"notes", json_list(change.notes)},
                   {"subgraphs", subgraphs}});
  }
  return changes;
}

}  // namespace
}  // namespace internal

std::string to_json(const GraphDiff& difference) {
  absl::StatusOr<std::string> text = internal::guarded([&] {
    const internal::ChangeCounts counts = count_changes(difference.alignment());
    const internal::JsonValue json =
        internal::JsonObject{{"same", difference.empty()},
                             {"added", counts.added},
                             {"removed", counts.removed},
                             {"changed", counts.changed},
                             {"changes", internal::json_of_changes(difference.alignment())}};
    return json.indented() + "\n";
  });
  if (text.ok()) return *std::move(text);
  return absl::StrCat(R"({"same": )", difference.empty() ? "true" : "false",
                      R"(, "error": "cannot print the difference"})", "\n");
}

}  // namespace plait
