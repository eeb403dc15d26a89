// Runs a graph so that the operands and results of every node can be looked at.
#pragma once

#include <optional>
#include <vector>

#include "plait/exec/options.h"
#include "plait/exec/program.h"
#include "plait/graph/ir.h"

namespace plait::internal {

using Arrays = std::vector<Array>;

// Fails in the name of `caller` unless the arrays have the types of the graph's inputs.
void check_inputs(const char* caller, const Graph& graph, const Arrays& inputs);
// The same, and gives them on the CPU.
Arrays host_inputs(const char* caller, const Graph& graph, Arrays inputs);

// The checks run other graphs than the one that the options are for, and often. They keep to a
// memory budget only if they can.
Program compile_without_donation(const Graph& graph, CompileOptions options);

// Both wait, and give the outputs on the CPU.
Arrays run_to_host(const Program& program, const Arrays& inputs);
Arrays run_to_host(const Graph& graph, const Arrays& inputs, const CompileOptions& options);

// Computes only what these values need.
Arrays values_at(const Graph& graph, const Arrays& inputs, const ValueIds& values,
                 const CompileOptions& options);

struct NodeValues {
  const Node* node = nullptr;
  Arrays operands;
  Arrays results;
};

// It compiles a stretch of nodes at a time, with all their results as outputs. That bounds the
// memory, and fuses less than a plain run does.
class NodeWalker {
 public:
  NodeWalker(Graph graph, const Arrays& inputs, CompileOptions options);

  // The next node that an output depends on.
  std::optional<NodeValues> next();

 private:
  void run_stretch();

  Graph graph_;
  CompileOptions options_;
  std::vector<const Node*> nodes_;
  size_t visited_ = 0;
  size_t computed_ = 0;
  std::vector<std::optional<Array>> values_;
  std::vector<int64_t> reads_left_;
};

}  // namespace plait::internal
