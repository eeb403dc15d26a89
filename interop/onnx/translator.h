// Walks a model's nodes, subgraphs and functions, and records them in the open trace.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "plait/interop/onnx/catalog.h"
#include "plait/interop/onnx/known_values.h"
#include "plait/interop/onnx/operation.h"
#include "plait/interop/onnx/tensors.h"

namespace plait::internal::onnx {

// The names of a graph or of a call. They must outlive it.
struct Scope {
  const Scope* outer = nullptr;  // a function's body has none
  int64_t opset = 0;
  int depth = 0;
  const AttributeMap* arguments = nullptr;  // the attributes of the call that this is in
  std::unordered_map<std::string_view, Value> values = {};

  void define(const std::string& name, Value value);
  const Value* find_or_null(const std::string& name) const;
  const Value& find(const std::string& name) const;
};

// An error that says which node it is about already.
class NodeError : public Error {
 public:
  struct Place {
    std::string node;    // as the message starts
    int64_t nodes_done;  // before it
    Ints sizes;          // the named ones in its inputs' shapes and values
  };

  NodeError(const std::string& problem, absl::StatusCode code, Place place)
      : Error(place.node + ": " + problem, code),
        place_(std::make_shared<const Place>(std::move(place))) {}

  const Place& place() const { return *place_; }

 private:
  std::shared_ptr<const Place> place_;
};

class Translator {
 public:
  // Opens the model's trace. `path` may be empty.
  Translator(const file::Model& model, const std::string& path);

  Trace& trace() { return trace_; }
  Budget& budget() { return budget_; }
  KnownValues& known_values() { return known_values_; }
  TensorReader& tensors() { return tensors_; }
  int64_t opset() const { return catalog_.opset(); }

  // For a `scope` that has the graph's inputs and initialisers.
  Values run_body(const file::Graph& graph, Scope& scope);
  Values run_subgraph(const file::Graph& graph, const Values& arguments, const Scope& outer);

 private:
  using Nodes = google::protobuf::RepeatedPtrField<file::Node>;

  void run_nodes(const Nodes& nodes, Scope& scope);
  void run_node(const file::Node& node, Scope& scope);
  Values call(const file::Function& function, const Values& inputs, AttributeMap attributes,
              const Scope& caller);
  void spend_on_name(const std::string& name);
  Ints named_sizes_at(const file::Node& node, const Scope& scope);
  Value simplified(Value value);

  Catalog catalog_;
  Budget budget_;
  TensorReader tensors_;
  Trace trace_;
  KnownValues known_values_;
  // A graph's "source line" is the model's file and a node's position in it, counted from 1.
  Provenance position_;
  int64_t nodes_done_ = 0;
};

}  // namespace plait::internal::onnx
