#include "plait/graph/graph.h"

#include <utility>

#include "plait/graph/fail.h"
#include "plait/graph/ir.h"

namespace plait {
namespace {

std::vector<NamedType> signature(const internal::GraphData& graph,
                                 const std::vector<internal::NamedValue>& values) {
  std::vector<NamedType> result;
  result.reserve(values.size());
  for (const auto& [name, value] : values) result.push_back({name, graph.types[value]});
  return result;
}

}  // namespace

Graph::Graph() = default;

Graph::Graph(internal::GraphData data)
    : data_(std::make_shared<const internal::GraphData>(std::move(data))) {}

const internal::GraphData& Graph::data() const {
  static const auto* const empty = new internal::GraphData();
  return data_ == nullptr ? *empty : *data_;
}

std::vector<NamedType> Graph::inputs() const { return signature(data(), data().inputs); }

std::vector<NamedType> Graph::outputs() const { return signature(data(), data().outputs); }

int64_t Graph::num_nodes() const { return std::ssize(data().nodes); }

absl::Status verify(const Graph& graph) {
  return internal::guarded([&] { internal::check_graph(graph.data()); });
}

}  // namespace plait
