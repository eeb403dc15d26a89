#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "plait/debug/view/colors.h"
#include "plait/debug/view/view.h"
#include "plait/graph/diff/outline.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

// Graphviz rejects very long strings, and its parser has a fixed depth.
constexpr size_t kMaxLineBytes = 400;
constexpr int kMaxScopeDepth = 16;

// A DOT string that shows these printable lines as they are.
std::string dot_string(std::vector<std::string> lines) {
  for (std::string& line : lines) {
    if (line.size() > kMaxLineBytes) {
      size_t end = kMaxLineBytes;
      while ((line[end] & 0xc0) == 0x80) --end;  // not within a character
      line = line.substr(0, end) + "...";
    }
    // Graphviz expands entities in plain strings too.
    line = absl::StrReplaceAll(line, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
  }
  return absl::StrCat("\"", absl::StrJoin(lines, "\\n"), "\"");
}

class DotWriter {
 public:
  std::string write(const Graph& graph) && {
    out_ = R"(digraph plait {
graph [fontname="Helvetica", fontsize=11, labeljust=l, ranksep=0.28, nodesep=0.22, color="#aab2bd"]
node [shape=box, style="filled,rounded", fontname="Helvetica", fontsize=11, color="#7b8491"]
edge [color="#7b8491", arrowsize=0.6, fontname="Helvetica", fontsize=9]
)";
    write_graph(Outline(graph));
    return std::move(out_) + links_ + "}\n";
  }

 private:
  // Returns the number of its first item. The others follow it.
  int64_t write_graph(const Outline& outline) {
    const int64_t base = std::exchange(items_, items_ + outline.size());
    const std::vector<std::string> lines = outline.lines();
    std::vector<std::string> scopes;
    for (ItemId id = 0; id < outline.size(); ++id) {
      const Node* node = outline[id].node;
      move_to_scope(scopes, node != nullptr ? printable(node->provenance.scope) : "");
      write_item(outline, id, base, lines[id]);
      if (node != nullptr) write_subgraphs(*node, base + id);
    }
    move_to_scope(scopes, "");
    // Outside the scopes, since an edge draws both its ends into the cluster that it stands in.
    for (ItemId id = 0; id < outline.size(); ++id) {
      for (const Wire& wire : outline[id].operands) {
        absl::StrAppend(&out_, "n", base + wire.producer, " -> n", base + id);
        const ValueIds& results = outline[wire.producer].values;
        if (results.size() > 1) absl::StrAppend(&out_, " [label=\"%", results[wire.result], "\"]");
        out_ += '\n';
      }
    }
    return base;
  }

  void write_item(const Outline& outline, ItemId id, int64_t base, const std::string& line) {
    const Node* node = outline[id].node;
    const Types types = outline.types(id);
    std::vector<std::string> label = {node != nullptr ? outline.op_name(id) : outline.name(id)};
    for (const TensorType& type : types) label.push_back(to_string(type));
    if (outline.role(id) != Role::data) label.push_back(to_string(outline.role(id)));
    std::vector<std::string> tooltip = {line};
    if (node != nullptr && !node->provenance.file.empty()) {
      tooltip.push_back(source_line(node->provenance));
    }
    absl::StrAppend(&out_, "n", base + id, " [label=", dot_string(label),
                    ", tooltip=", dot_string(tooltip), ", fillcolor=\"",
                    types.empty() ? "white" : color_of(types[0].dtype), "\"",
                    node != nullptr ? "" : R"(, style="filled,bold", color="#39414d")", "]\n");
  }

  void write_subgraphs(const Node& node, int64_t holder) {
    for (const auto& [name, value] : node.attributes) {
      const Graph* subgraph = std::get_if<Graph>(&value);
      if (subgraph == nullptr) continue;
      open_cluster(absl::StrCat(name, " of ", info(node.op).name), "dashed");
      const Outline outline(*subgraph);
      const int64_t base = write_graph(outline);
      out_ += "}\n";
      for (ItemId id = 0; id < outline.size(); ++id) {
        if (outline[id].kind != ItemKind::output) continue;
        absl::StrAppend(&links_, "n", base + id, " -> n", holder, " [style=dashed]\n");
      }
    }
  }

  void open_cluster(const std::string& label, const char* style) {
    absl::StrAppend(&out_, "subgraph cluster_", clusters_++, " {\nlabel=", dot_string({label}),
                    "\nstyle=", style, "\n");
  }

  void move_to_scope(std::vector<std::string>& open, const std::string& scope) {
    const std::vector<std::string> wanted =
        absl::StrSplit(scope, absl::MaxSplits('/', kMaxScopeDepth), absl::SkipEmpty());
    const size_t shared = std::ranges::mismatch(open, wanted).in1 - open.begin();
    for (; open.size() > shared; open.pop_back()) out_ += "}\n";
    for (size_t i = shared; i < wanted.size(); ++i) open_cluster(wanted[i], "rounded");
    open = wanted;
  }

  std::string out_;
  std::string links_;  // from subgraphs to the nodes that hold them
  int64_t items_ = 0;
  int64_t clusters_ = 0;
};

}  // namespace

std::string to_dot(const Graph& graph) {
  check_graph(graph.data());
  return DotWriter().write(graph);
}

}  // namespace plait::internal
