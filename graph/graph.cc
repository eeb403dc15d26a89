#include "plait/graph/graph.h"

#include <array>
#include <utility>

#include "plait/graph/core/fail.h"
#include "plait/graph/core/name_trees.h"
#include "plait/graph/ir.h"

namespace plait {
namespace {

constexpr std::array kRoleNames = {"data", "trainable", "frozen", "key"};

std::vector<NamedType> signature(const internal::GraphData& graph,
                                 const std::vector<internal::NamedValue>& values) {
  std::vector<NamedType> result;
  result.reserve(values.size());
  for (const auto& [name, value] : values) result.push_back({name, graph.types[value]});
  return result;
}

}  // namespace

std::string to_string(Role role) { return kRoleNames.at(static_cast<size_t>(role)); }

std::optional<Role> role_named(std::string_view name) {
  for (size_t i = 0; i < kRoleNames.size(); ++i) {
    if (name == kRoleNames[i]) return static_cast<Role>(i);
  }
  return std::nullopt;
}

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

Role Graph::role(const std::string& input) const { return data().role(input); }

absl::StatusOr<Graph> with_roles(const Graph& graph, const std::map<std::string, Role>& roles) {
  return internal::guarded([&] {
    internal::GraphData data = graph.data();
    const internal::NameTrees trees(data.inputs);
    // A name sorts before the longer ones under it, which therefore overwrite it.
    for (const auto& [tree, role] : roles) {
      const std::vector<size_t> covered = trees.covered_by(tree);
      if (covered.empty()) internal::fail("with_roles: the graph has no input '", tree, "'.");
      for (const size_t i : covered) data.set_role(data.inputs[i].name, role);
    }
    internal::check_roles(data);
    return Graph(std::move(data));
  });
}

absl::Status verify(const Graph& graph) {
  return internal::guarded([&] { internal::check_graph(graph.data()); });
}

}  // namespace plait
