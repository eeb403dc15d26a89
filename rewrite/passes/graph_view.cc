#include "plait/rewrite/passes/graph_view.h"

#include <array>

#include "absl/strings/str_join.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/ir.h"
#include "plait/graph/op_names.h"

namespace plait {

struct internal::IndexedGraph {
  explicit IndexedGraph(const Graph& viewed)
      : graph(viewed),
        producers(find_producers(data())),
        users(producers.size()),
        is_output(producers.size()) {
    for (NodeId id = 0; id < graph.num_nodes(); ++id) {
      for (const ValueId operand : node(id).operands) {
        if (users[operand].empty() || users[operand].back() != id) users[operand].push_back(id);
      }
    }
    for (const NamedValue& output : data().outputs) is_output[output.value] = true;
  }

  const GraphData& data() const { return graph.data(); }
  const Node& node(NodeId id) const { return data().nodes[id]; }

  Graph graph;
  // These three go by value.
  std::vector<NodeId> producers;
  std::vector<std::vector<NodeId>> users;
  std::vector<bool> is_output;
};

namespace {

using internal::NamedValue;
using internal::NodeId;

constexpr std::array<const char*, std::variant_size_v<NodeView::Attribute>> kAttributeKinds = {
    "bool", "int64_t", "double", "std::vector<int64_t>", "std::string", "DType", "Array", "Graph"};

// Arrays share their data, and a write to this one would change the graph.
NodeView::Attribute detached(const internal::Attribute& value) {
  const Array* array = std::get_if<Array>(&value);
  return array == nullptr ? value : internal::copy_to_host(*array);
}

}  // namespace

const TensorType& ValueView::type() const { return graph_->data().types[id_]; }

std::optional<NodeView> ValueView::producer() const {
  const NodeId producer = graph_->producers[id_];
  if (producer == internal::kNoNode) return std::nullopt;
  return NodeView(graph_, producer);
}

std::vector<NodeView> ValueView::users() const {
  std::vector<NodeView> views;
  for (const NodeId user : graph_->users[id_]) views.push_back({graph_, user});
  return views;
}

bool ValueView::is_output() const { return graph_->is_output[id_]; }

std::optional<Scalar> ValueView::number() const {
  const NodeId producer = graph_->producers[id_];
  if (producer == internal::kNoNode) return std::nullopt;
  const internal::Node& node = graph_->node(producer);
  if (node.op != internal::Op::literal) return std::nullopt;
  return node.attributes.scalar("value");
}

bool ValueView::operator==(const ValueView& other) const {
  return id_ == other.id_ && &graph_->data() == &other.graph_->data();
}

std::string NodeView::op() const { return internal::info(graph_->node(id_).op).name; }

bool NodeView::is(const std::string& name) const {
  return internal::op_named(name) == graph_->node(id_).op;
}

std::vector<ValueView> NodeView::views_of(const std::vector<int32_t>& values) const {
  std::vector<ValueView> views;
  views.reserve(values.size());
  for (const int32_t value : values) views.push_back({graph_, value});
  return views;
}

std::vector<ValueView> NodeView::operands() const { return views_of(graph_->node(id_).operands); }
std::vector<ValueView> NodeView::results() const { return views_of(graph_->node(id_).results); }

std::map<std::string, NodeView::Attribute> NodeView::attributes() const {
  std::map<std::string, Attribute> all;
  for (const auto& [name, value] : graph_->node(id_).attributes) all[name] = detached(value);
  return all;
}

NodeView::Attribute NodeView::attribute_like(const std::string& name, const Attribute& like) const {
  const internal::Attributes& all = graph_->node(id_).attributes;
  const internal::Attribute* value = all.find(name);
  if (value == nullptr) {
    std::vector<std::string> names;
    for (const auto& entry : all) names.push_back(entry.first);
    internal::fail(op(), " has no attribute '", name, "'.", internal::did_you_mean(name, names),
                   " It has: ", names.empty() ? "none" : absl::StrJoin(names, ", "), ".");
  }
  if (value->index() != like.index()) {
    internal::fail("the attribute '", name, "' of ", op(), " has the type ",
                   kAttributeKinds.at(value->index()), ", not ", kAttributeKinds.at(like.index()),
                   ".");
  }
  return detached(*value);
}

std::map<std::string, Graph> NodeView::subgraphs() const {
  std::map<std::string, Graph> graphs;
  for (const auto& [name, value] : graph_->node(id_).attributes) {
    if (const Graph* graph = std::get_if<Graph>(&value)) graphs.emplace(name, *graph);
  }
  return graphs;
}

bool NodeView::pinned() const { return graph_->node(id_).pinned; }
const std::string& NodeView::file() const { return graph_->node(id_).provenance.file; }
int64_t NodeView::line() const { return graph_->node(id_).provenance.line; }
const std::string& NodeView::scope() const { return graph_->node(id_).provenance.scope; }
const std::string& NodeView::made_by() const { return graph_->node(id_).provenance.made_by; }

bool NodeView::operator==(const NodeView& other) const {
  return id_ == other.id_ && &graph_->data() == &other.graph_->data();
}

GraphView::GraphView(const Graph& graph)
    : graph_(std::make_shared<const internal::IndexedGraph>(graph)) {}

std::vector<NodeView> GraphView::nodes() const {
  std::vector<NodeView> views;
  views.reserve(graph_->graph.num_nodes());
  for (NodeId id = 0; id < graph_->graph.num_nodes(); ++id) views.push_back({graph_, id});
  return views;
}

std::vector<ValueView> GraphView::inputs() const {
  std::vector<ValueView> views;
  for (const NamedValue& input : graph_->data().inputs) views.push_back({graph_, input.value});
  return views;
}

std::vector<ValueView> GraphView::outputs() const {
  std::vector<ValueView> views;
  for (const NamedValue& output : graph_->data().outputs) views.push_back({graph_, output.value});
  return views;
}

}  // namespace plait
