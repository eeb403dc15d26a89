// Walking a graph, read-only. Views are cheap to copy, and keep their graph alive.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/core/scalar.h"
#include "plait/graph/core/type.h"
#include "plait/graph/graph.h"

namespace plait {
namespace internal {
struct IndexedGraph;
}  // namespace internal

class NodeView;

// An input of the graph, or a result of a node.
class ValueView {
 public:
  // The 7 of %7 in the text form. The inputs come first.
  int64_t index() const { return id_; }
  const TensorType& type() const;
  // Nothing for an input.
  std::optional<NodeView> producer() const;
  // The nodes that read it, in order, each once.
  std::vector<NodeView> users() const;
  bool is_output() const;
  // Its value, if it is a number like the 2 in `x * 2`.
  std::optional<Scalar> number() const;

  bool operator==(const ValueView& other) const;

 private:
  friend class GraphView;
  friend class NodeView;
  ValueView(std::shared_ptr<const internal::IndexedGraph> graph, int32_t id)
      : graph_(std::move(graph)), id_(id) {}

  std::shared_ptr<const internal::IndexedGraph> graph_;
  int32_t id_;
};

class NodeView {
 public:
  using Attribute =
      std::variant<bool, int64_t, double, std::vector<int64_t>, std::string, DType, Array, Graph>;

  // Its position among the graph's nodes.
  int64_t index() const { return id_; }
  // Ops and attributes have the names that the text form shows.
  std::string op() const;
  // As `op() == name`, but throws an Error if no op has that name.
  bool is(const std::string& name) const;

  std::vector<ValueView> operands() const;
  std::vector<ValueView> results() const;

  // An Array is a copy.
  std::map<std::string, Attribute> attributes() const;
  // Throws an Error unless the node has this attribute, and it is a `T`.
  template <class T>
  T attribute(const std::string& name) const {
    return std::get<T>(attribute_like(name, Attribute(std::in_place_type<T>)));
  }
  // The attributes that are graphs, such as a loop's "body".
  std::map<std::string, Graph> subgraphs() const;

  // Whether an autocast scope has decided its types.
  bool pinned() const;
  // The user's source. Empty and 0 if it is unknown.
  const std::string& file() const;
  int64_t line() const;
  const std::string& scope() const;    // "block3/attention"
  const std::string& made_by() const;  // the rewrite that made it, or empty

  bool operator==(const NodeView& other) const;

 private:
  friend class GraphView;
  friend class ValueView;
  NodeView(std::shared_ptr<const internal::IndexedGraph> graph, int32_t id)
      : graph_(std::move(graph)), id_(id) {}

  std::vector<ValueView> views_of(const std::vector<int32_t>& values) const;
  Attribute attribute_like(const std::string& name, const Attribute& like) const;

  std::shared_ptr<const internal::IndexedGraph> graph_;
  int32_t id_;
};

class GraphView {
 public:
  explicit GraphView(const Graph& graph);

  // Each comes after the producers of its operands. The nodes of subgraphs are not among them.
  std::vector<NodeView> nodes() const;
  // In the order of Graph::inputs and Graph::outputs, which have the names.
  std::vector<ValueView> inputs() const;
  std::vector<ValueView> outputs() const;

 private:
  std::shared_ptr<const internal::IndexedGraph> graph_;
};

}  // namespace plait
