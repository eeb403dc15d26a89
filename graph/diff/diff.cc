#include "plait/graph/diff/diff.h"

#include <algorithm>
#include <map>
#include <ostream>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/diff/alignment.h"
#include "plait/graph/named_sizes.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kRed = "\x1b[31m";
constexpr const char* kGreen = "\x1b[32m";
constexpr const char* kCyan = "\x1b[36m";
constexpr const char* kBold = "\x1b[1m";

// "changed type, operand 0 at model.cc:42"
std::string heading_of(const Alignment& alignment, const Change& change) {
  std::string heading = change.verb();
  if (!change.aspects.empty()) absl::StrAppend(&heading, " ", absl::StrJoin(change.aspects, ", "));
  const Node* node = change.after != kNoItem ? alignment.after[change.after].node
                                             : alignment.before[change.before].node;
  const std::string place = node != nullptr ? source_line(node->provenance) : "";
  return place.empty() ? heading : absl::StrCat(heading, " at ", place);
}

class DiffPrinter {
 public:
  explicit DiffPrinter(const DiffTextOptions& options) : color_(options.color) {}

  std::string print(const Alignment& alignment) && {
    print_changes(alignment, "");
    line("", kBold, summary(alignment));
    return std::move(out_);
  }

 private:
  void line(const std::string& indent, const char* color, const std::string& text) {
    absl::StrAppend(&out_, indent, color_ ? color : "", text, color_ ? "\x1b[0m" : "", "\n");
  }

  void print_changes(const Alignment& alignment, const std::string& indent) {
    const std::vector<std::string> old_lines = alignment.before.lines();
    const std::vector<std::string> new_lines = alignment.after.lines();
    std::string last_heading;
    for (const Change& change : alignment.changes) {
      const std::string heading = heading_of(alignment, change);
      if (heading != last_heading || !change.aspects.empty()) line(indent, kCyan, heading);
      last_heading = heading;
      if (change.before != kNoItem) line(indent, kRed, "- " + old_lines[change.before]);
      if (change.after != kNoItem) line(indent, kGreen, "+ " + new_lines[change.after]);
      for (const std::string& note : change.notes) line(indent + "  ", kCyan, note);
      for (const auto& [attribute, inner] : change.subgraphs) {
        line(indent + "  ", kCyan, absl::StrCat("in ", attribute, ":"));
        print_changes(*inner, indent + "    ");
      }
    }
  }

  bool color_;
  std::string out_;
};

// By op, or by "tanh to sigmoid" where that is what changed.
void count_by_op(const Alignment& alignment, std::map<std::string, ChangeCounts>& counts) {
  for (const Change& change : alignment.changes) {
    if (change.before == kNoItem) {
      ++counts[alignment.after.op_name(change.after)].added;
    } else if (change.after == kNoItem) {
      ++counts[alignment.before.op_name(change.before)].removed;
    } else {
      const std::string before = alignment.before.op_name(change.before);
      const std::string after = alignment.after.op_name(change.after);
      ++counts[before == after ? before : absl::StrCat(before, " to ", after)].changed;
    }
    for (const SubgraphChange& inner : change.subgraphs) count_by_op(*inner.alignment, counts);
  }
}

std::string summary_by_op(const Alignment& alignment) {
  std::map<std::string, ChangeCounts> counts;
  count_by_op(alignment, counts);
  std::vector<std::pair<std::string, ChangeCounts>> rows(counts.begin(), counts.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) {
    return row.second.added + row.second.removed + row.second.changed;
  });
  std::string text = "  added  removed  changed  op\n";
  for (const auto& [op, count] : rows) {
    absl::StrAppendFormat(&text, "%7d  %7d  %7d  %s\n", count.added, count.removed, count.changed,
                          op);
  }
  return text + summary(alignment) + "\n";
}

Alignment changes_within(Alignment alignment, const std::string& scope) {
  const auto is_there = [&](const Outline& outline, ItemId id) {
    const Node* node = id == kNoItem ? nullptr : outline[id].node;
    if (node == nullptr) return false;
    bool found = is_within_scope(node->provenance.scope, scope);
    for (const auto& [name, value] : node->attributes) {
      const Graph* subgraph = std::get_if<Graph>(&value);
      found = found || (subgraph != nullptr && scopes_of(subgraph->data()).contains(scope));
    }
    return found;
  };
  std::vector<Change> kept;
  for (Change& change : alignment.changes) {
    if (!is_there(alignment.before, change.before) && !is_there(alignment.after, change.after))
      continue;
    for (SubgraphChange& inner : change.subgraphs) {
      inner.alignment = std::make_shared<Alignment>(changes_within(*inner.alignment, scope));
    }
    const size_t emptied = std::erase_if(change.subgraphs, [](const SubgraphChange& inner) {
      return inner.alignment->changes.empty();
    });
    // Each subgraph that differs is one of the aspects.
    if (emptied == 0 || emptied < change.aspects.size()) kept.push_back(std::move(change));
  }
  alignment.changes = std::move(kept);
  return alignment;
}

void check_side(const Graph& graph, const char* side) {
  const absl::Status status = verify(graph);
  if (!status.ok()) fail_with(status.code(), "diff: the ", side, " graph: ", status.message());
}

// Lines show only a size's name, so would seem to be the same.
std::string changed_bounds(const Alignment& alignment) {
  const std::map<std::string, DimBounds> after = names_in(alignment.after.graph());
  std::string text;
  for (const auto& [name, old] : names_in(alignment.before.graph())) {
    const auto now = after.find(name);
    if (now == after.end() || now->second == old) continue;
    absl::StrAppend(&text, "size ", name, " was in [", old.min, ",", old.max, "], and is in [",
                    now->second.min, ",", now->second.max, "]\n");
  }
  return text;
}

}  // namespace
}  // namespace internal

GraphDiff::GraphDiff() : GraphDiff(internal::Alignment{internal::Outline(), internal::Outline()}) {}

GraphDiff::GraphDiff(internal::Alignment alignment)
    : alignment_(std::make_shared<const internal::Alignment>(std::move(alignment))) {}

bool GraphDiff::empty() const { return alignment_->changes.empty(); }

absl::StatusOr<GraphDiff> diff(const Graph& before, const Graph& after) {
  return internal::guarded([&] {
    internal::check_side(before, "first");
    internal::check_side(after, "second");
    return GraphDiff(internal::align(before, after));
  });
}

absl::StatusOr<GraphDiff> within_scope(const GraphDiff& difference, const std::string& scope) {
  return internal::guarded([&] {
    const internal::Alignment& alignment = difference.alignment();
    std::set<std::string> scopes = scopes_of(alignment.before.graph());
    scopes.merge(scopes_of(alignment.after.graph()));
    internal::check_scope("diff", scope, scopes);
    return GraphDiff(internal::changes_within(alignment, scope));
  });
}

std::string to_text(const GraphDiff& difference, const DiffTextOptions& options) {
  if (difference.empty()) return "";
  absl::StatusOr<std::string> text = internal::guarded([&] {
    const internal::Alignment& alignment = difference.alignment();
    return internal::changed_bounds(alignment) +
           (options.summary ? internal::summary_by_op(alignment)
                            : internal::DiffPrinter(options).print(alignment));
  });
  if (text.ok()) return *std::move(text);
  return absl::StrCat("cannot print the difference: ", text.status().message(), "\n");
}

std::ostream& operator<<(std::ostream& out, const GraphDiff& difference) {
  return out << to_text(difference);
}

void PrintTo(const Graph& graph, std::ostream* out) {
  constexpr size_t kMaxLines = 16;
  const absl::Status status = internal::guarded([&] {
    internal::check_graph(graph.data());
    const std::vector<std::string> lines = internal::Outline(graph).lines();
    *out << "graph {\n";
    for (size_t i = 0; i < std::min(lines.size(), kMaxLines); ++i) *out << "  " << lines[i] << "\n";
    if (lines.size() > kMaxLines) *out << "  # and " << lines.size() - kMaxLines << " more lines\n";
    *out << "}";
  });
  if (!status.ok()) *out << "a malformed graph: " << status.message();
}

}  // namespace plait
