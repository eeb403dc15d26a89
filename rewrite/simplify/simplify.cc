#include "plait/rewrite/simplify/simplify.h"

#include <string>
#include <utility>

#include "plait/graph/core/fail.h"
#include "plait/graph/ir.h"
#include "plait/rewrite/simplify/algebra.h"
#include "plait/rewrite/simplify/simplifier.h"
#include "plait/rewrite/subgraphs/unused_work.h"

namespace plait {
namespace {

using internal::GraphData;
using internal::Simplifier;

template <class Pass>
absl::StatusOr<Graph> run_pass(const std::string& name, const Pass& pass) {
  return internal::guarded([&] {
    GraphData result = pass();
    result.transforms.push_back(name);
    return internal::finish_pass(std::move(result), name);
  });
}

GraphData simplified(GraphData graph, const std::vector<Simplifier::Rule>& rules) {
  internal::rewrite_subgraphs(
      graph, [&](GraphData subgraph) { return simplified(std::move(subgraph), rules); });
  return Simplifier::run(std::move(graph), rules, Simplifier::Stage::transformable);
}

}  // namespace

absl::StatusOr<Graph> remove_dead_code(const Graph& graph) {
  return run_pass("remove_dead_code", [&] { return internal::without_unused_work(graph.data()); });
}

absl::StatusOr<Graph> merge_common_nodes(const Graph& graph) {
  return run_pass("merge_common_nodes", [&] { return simplified(graph.data(), {}); });
}

absl::StatusOr<Graph> simplify(const Graph& graph) {
  return run_pass("simplify", [&] {
    return internal::without_unused_work(simplified(graph.data(), internal::algebra_rules()));
  });
}

}  // namespace plait
