// The page is the files in page/ and the graph as JSON. page/main.js describes that.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "plait/debug/view/colors.h"
#include "plait/debug/view/page_sources.h"
#include "plait/debug/view/view.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/sizes.h"
#include "plait/graph/diff/alignment.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

// Every string is printable, and so valid UTF-8.
using Json = nlohmann::json;

// Where each item of a graph stands in the page's list.
using Places = std::vector<ItemId>;

Json operands_of(const Outline& outline, ItemId id, const Places& places) {
  Json operands = Json::array();
  for (const Wire& wire : outline[id].operands) {
    operands.push_back({places[wire.producer], wire.result});
  }
  return operands;
}

Json json_of_item(const Outline& outline, ItemId id, const std::string& line,
                  const Places& places) {
  Json item = {{"name", outline.name(id)},
               {"op", outline.op_name(id)},
               {"text", line},
               {"types", Json::array()},
               {"operands", operands_of(outline, id, places)}};
  for (const TensorType& type : outline.types(id)) item["types"].push_back(to_string(type));
  if (outline.role(id) != Role::data) item["role"] = to_string(outline.role(id));
  const Node* node = outline[id].node;
  if (node == nullptr) return item;
  const auto has_named_size = [](const TensorType& type) { return any_named(type.shape); };
  if (info(node->op).family != Family::view &&
      std::ranges::none_of(outline.types(id), has_named_size)) {
    int64_t bytes = 0;
    for (const TensorType& type : outline.types(id)) bytes += type.num_bytes();
    item["memory"] = bytes;
  }
  for (const auto& [name, value] : node->attributes) item["attributes"][name] = describe(value);
  if (node->pinned) item["pinned"] = true;
  const Provenance& origin = node->provenance;
  if (!origin.file.empty()) item["source"] = source_line(origin);
  if (!origin.scope.empty()) item["scope"] = printable(origin.scope);
  if (!origin.made_by.empty()) item["madeBy"] = printable(origin.made_by);
  if (origin.forward != kNoNode) item["forward"] = places[outline.item_of_node(origin.forward)];
  return item;
}

// The items of `after`, with those that were removed among them.
std::pair<Places, Places> merged_places(const Alignment& alignment) {
  const Matching& matching = alignment.matching;
  Places old_places(alignment.before.size());
  Places new_places(alignment.after.size());
  ItemId next = 0;
  ItemId passed = 0;
  const auto place_removed_before = [&](ItemId end) {
    for (; passed < end; ++passed) {
      if (matching.in_after[passed] == kNoItem) old_places[passed] = next++;
    }
  };
  for (ItemId b = 0; b < alignment.after.size(); ++b) {
    const ItemId a = matching.in_before[b];
    place_removed_before(a);
    new_places[b] = next++;
    if (a != kNoItem) old_places[a] = new_places[b];
  }
  place_removed_before(alignment.before.size());
  return {old_places, new_places};
}

// Collects a graph and its subgraphs in one list. Each `add` returns the graph's place there.
class GraphList {
 public:
  size_t add(const Outline& outline) {
    const size_t index = start_graph(outline);
    Places places(outline.size());
    for (ItemId id = 0; id < outline.size(); ++id) places[id] = id;
    const std::vector<std::string> lines = outline.lines();
    for (ItemId id = 0; id < outline.size(); ++id) {
      Json item = json_of_item(outline, id, lines[id], places);
      add_subgraphs(outline[id], item);
      graphs_[index]["items"].push_back(std::move(item));
    }
    return index;
  }

  size_t add(const Alignment& alignment) {
    const size_t index = start_graph(alignment.after);
    const auto [old_places, new_places] = merged_places(alignment);
    const std::vector<std::string> old_lines = alignment.before.lines();
    const std::vector<std::string> new_lines = alignment.after.lines();
    Json items = Json::array();  // grows to each index
    for (ItemId b = 0; b < alignment.after.size(); ++b) {
      items[new_places[b]] = json_of_item(alignment.after, b, new_lines[b], new_places);
    }
    for (const Change& change : alignment.changes) {
      const ItemId a = change.before;
      Json& item = items[change.after != kNoItem ? new_places[change.after] : old_places[a]];
      if (change.after == kNoItem) {
        item = json_of_item(alignment.before, a, old_lines[a], old_places);
        add_subgraphs(alignment.before[a], item);
      } else if (a != kNoItem) {
        item["oldText"] = old_lines[a];
        item["oldOperands"] = operands_of(alignment.before, a, old_places);
        item["aspects"] = change.aspects;
        item["notes"] = change.notes;
      }
      item["change"] = change.verb();
      for (const auto& [name, inner] : change.subgraphs) item["subgraphs"][name] = add(*inner);
    }
    for (ItemId b = 0; b < alignment.after.size(); ++b) {
      add_subgraphs(alignment.after[b], items[new_places[b]]);
    }
    graphs_[index]["items"] = std::move(items);
    return index;
  }

  Json take() && { return std::move(graphs_); }

 private:
  size_t start_graph(const Outline& outline) {
    Json transforms = Json::array();
    for (const std::string& name : outline.graph().transforms) {
      transforms.push_back(printable(name));
    }
    graphs_.push_back({{"transforms", transforms}, {"items", Json::array()}});
    return graphs_.size() - 1;
  }

  // Those that `json` does not have yet.
  void add_subgraphs(const Item& item, Json& json) {
    if (item.node == nullptr) return;
    for (const auto& [name, value] : item.node->attributes) {
      const Graph* subgraph = std::get_if<Graph>(&value);
      if (subgraph == nullptr || json["subgraphs"].contains(name)) continue;
      json["subgraphs"][name] = add(Outline(*subgraph));
    }
  }

  Json graphs_ = Json::array();
};

std::string page_of(Json data, const std::string& title) {
  data["title"] = printable(title);
  for (const DType dtype : kAllDTypes) {
    data["colors"].push_back(Json::array({to_string(dtype), color_of(dtype)}));
  }
  // Without a "<", no name can end the script or open a comment in it.
  const std::string json = absl::StrReplaceAll(data.dump(), {{"<", "\\u003c"}});
  return absl::StrCat(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Plait</title>
<style>)",
                      kPageStyle, "</style>", kPageBody,
                      R"(<script id="data" type="application/json">)", json,
                      "</script>\n<script>\n'use strict';", kPageScript, "</script>\n</html>\n");
}

}  // namespace

std::string to_html(const Graph& graph, const std::string& title,
                    const std::vector<Overlay>& overlays) {
  check_graph(graph.data());
  GraphList list;
  const Outline outline(graph);
  list.add(outline);
  Json data;
  data["graphs"] = std::move(list).take();
  for (const auto& [unit, by_node] : overlays) {
    for (NodeId id = 0; id < graph.num_nodes(); ++id) {
      // JSON has no infinity.
      data["graphs"][0]["items"][outline.item_of_node(id)]
          [unit == Overlay::Unit::microseconds ? "time" : "error"] =
              std::min(by_node.at(id), 1e100);
    }
  }
  return page_of(std::move(data), title);
}

std::string to_html(const GraphDiff& difference, const std::string& title) {
  GraphList list;
  list.add(difference.alignment());
  Json data;
  data["graphs"] = std::move(list).take();
  data["difference"] =
      difference.empty() ? "The graphs are the same" : summary(difference.alignment());
  return page_of(std::move(data), title);
}

}  // namespace plait::internal
