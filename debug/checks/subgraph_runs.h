// Following a call, a branch or a loop into its subgraph.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "plait/debug/checks/node_walker.h"
#include "plait/debug/checks/place.h"

namespace plait::internal {

// One evaluation of a graph.
struct GraphRun {
  Graph graph;
  Arrays inputs;
  Arrays outputs;
  std::string prefix = {};      // as in Place
  std::string iterations = {};  // " in iteration 2 of %7", for each loop around it

  Place place_of(ValueId value) const { return {graph, value, prefix}; }
  // brief_origin, with the iterations.
  std::string origin_of(ValueId value) const;
};

// A plain run under `options`, with all arrays on the CPU. Fails in the name of `caller`.
GraphRun run_plainly(const char* caller, const Graph& graph, const Arrays& inputs,
                     const CompileOptions& options);

// Runs the subgraph of `step`, a node of `outer`, as often as that node does, and returns the first
// run that `is_wanted`. Returns nothing for a node without a subgraph.
std::optional<GraphRun> find_subgraph_run(const GraphRun& outer, const NodeValues& step,
                                          const CompileOptions& options,
                                          const std::function<bool(const GraphRun&)>& is_wanted);

}  // namespace plait::internal
