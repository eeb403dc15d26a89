// How much the rounding of each value moves a graph's outputs, to first order.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plait/debug/checks/checks.h"
#include "plait/debug/checks/node_walker.h"
#include "plait/debug/checks/place.h"

namespace plait::internal {

// The float outputs by the first part of their names, so that all gradients count as one vector.
using OutputTrees = std::map<std::string, std::vector<size_t>>;

// Those that `names` cover, or all without names.
OutputTrees output_trees(const char* caller, const Graph& graph,
                         const std::vector<std::string>& names = {});

// From the outputs of both graphs to a vector with each tree's relative error, in the Euclidean
// norm.
Graph distance_graph(const OutputTrees& trees, const Graph& actual, const Graph& expected);

struct RoundedValue {
  Place place;
  const Node* node;
  NodeId top;        // as in WideNode
  double flops = 0;  // of its node, if that is a contraction
};

// The squares of relative errors, summed over the trees. They add up over values.
struct RoundingEffect {
  double in_own_type = 0;
  double in_f16 = 0;  // infinite if the value comes near its limit
};

// It runs the graph in a wider type, and weighs each value's distance from its rounded self by the
// value's adjoint. One backward pass thus stands for a run with each node lowered by itself.
class RoundingProbe {
 public:
  RoundingProbe(const Graph& graph, const OutputTrees& trees, DType wide,
                const CompileOptions& options);

  // Those of a narrower type that their nodes have to round.
  const std::vector<RoundedValue>& values() const { return values_; }
  // By value, on average over some random directions in the outputs.
  std::vector<RoundingEffect> run(Arrays inputs, int directions) const;

 private:
  Graph build(const Graph& graph, const OutputTrees& trees, DType wide);

  std::vector<RoundedValue> values_;
  Program program_;
};

struct RoundingReport {
  CheckResult verdict;
  std::vector<double> by_node;  // the relative error that each causes
};

RoundingReport report_rounding(const Graph& graph, const Arrays& inputs,
                               const CheckOptions& options);

}  // namespace plait::internal
