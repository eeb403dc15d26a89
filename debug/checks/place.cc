#include "plait/debug/checks/place.h"

#include "plait/graph/diff/outline.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

// A helper's line is the same for all layers, and an optimiser's scope for all parameters.
const std::string* find_parameter(const GraphData& graph, const Node& node) {
  const std::vector<NodeId> producers = find_producers(graph);
  for (const ValueId operand : node.operands) {
    const std::string* name = find_input_behind(graph, producers, operand);
    if (name == nullptr) continue;
    if (graph.role(*name) != Role::data || name->find('.') != std::string::npos) return name;
  }
  return nullptr;
}

}  // namespace

const Node* node_at(const Place& place) {
  const GraphData& graph = place.graph.data();
  const NodeId id = find_producers(graph)[place.value];
  return id == kNoNode ? nullptr : &graph.nodes[id];
}

std::string name_of(const Place& place) {
  const GraphData& graph = place.graph.data();
  return absl::StrCat("%", place.prefix,
                      place.value < std::ssize(graph.inputs)
                          ? quote_if_needed(graph.inputs[place.value].name)
                          : absl::StrCat(place.value));
}

std::string brief_origin(const Place& place) {
  const GraphData& graph = place.graph.data();
  const Node* node = node_at(place);
  if (node == nullptr) return "the input " + name_of(place);
  const auto brief = [&](const Node& which, bool in_full) {
    std::string text = absl::StrCat(name_of({place.graph, which.results.at(0), place.prefix}), " (",
                                    info(which.op).name);
    const std::string& scope = which.provenance.scope;
    if (!which.provenance.file.empty()) absl::StrAppend(&text, ", ", source_line(which.provenance));
    if (in_full && !scope.empty()) absl::StrAppend(&text, ", in ", printable(scope));
    const std::string* parameter = in_full ? find_parameter(graph, which) : nullptr;
    if (parameter != nullptr) absl::StrAppend(&text, ", of ", printable(*parameter));
    return text + ")";
  };
  const NodeId forward = node->provenance.forward;
  if (forward == kNoNode) return brief(*node, true);
  return brief(*node, false) + ", in the derivative of " + brief(graph.nodes[forward], true);
}

}  // namespace plait::internal
