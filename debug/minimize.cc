// Delta debugging over the nodes. Taking out a run of them cuts the graph at both ends: what it
// gave becomes an input, and what it read an output.
#include "plait/debug/minimize.h"

#include <algorithm>
#include <set>

#include "plait/debug/checks/reference.h"
#include "plait/debug/values/elements.h"
#include "plait/rewrite/passes/excerpt.h"
#include "plait/rewrite/passes/node_replacement.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/subgraph.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "minimize";

using Test = std::function<bool(const FailingCase&)>;

// So that the nodes in a body can go one by one. A rule of the user's goes with its call.
Graph with_calls_in_line(Graph graph) {
  for (bool changed = true; std::exchange(changed, false);) {
    GraphData next = replace_nodes(graph.data(), [&](const Node& node, const Replayer& values) {
      if (info(node.op).family != Family::call) return Tensors{};
      changed = true;
      return replay_graph(subgraph_of(node.attributes), values.tensors_of(node.operands));
    });
    next.inherit_from(graph.data());
    graph = Graph(std::move(next));
  }
  return graph;
}

// The same nodes for inputs of other shapes. It fails if an attribute names the old size.
Graph retyped(const GraphData& graph, const Arrays& inputs) {
  GraphData result;
  for (size_t i = 0; i < inputs.size(); ++i)
    result.add_input(graph.inputs[i].name, inputs[i].type());
  for (const Node& node : graph.nodes) result.add_node(node);
  result.outputs = graph.outputs;
  result.inherit_from(graph);
  return Graph(std::move(result));
}

// Keeps one half of every axis of that `size`.
Arrays halved(const Graph& graph, const Arrays& inputs, int64_t size, bool upper) {
  Trace trace(Trace::Kind::root);
  const Rewriting without_a_line(Node{});
  Tensors parts = add_inputs_of(graph.data());
  for (Tensor& part : parts) {
    for (int64_t axis = 0; axis < part.rank(); ++axis) {
      if (part.shape()[axis] == size)
        part = slice(part, axis, upper ? size / 2 : 0, upper ? size : size / 2);
    }
  }
  return run_to_host(Graph(trace.finish(parts, names_of(graph.data().inputs))), inputs,
                     {.device = cpu()});
}

class Shrinker {
 public:
  Shrinker(FailingCase failing, Test fails, CompileOptions options)
      : best_(std::move(failing)), fails_(std::move(fails)), options_(std::move(options)) {}

  FailingCase shrink() && {
    drop_nodes();
    const auto is_call = [](const Node& node) { return info(node.op).family == Family::call; };
    if (std::ranges::any_of(best_.graph.data().nodes, is_call) &&
        accept([&] { return FailingCase{with_calls_in_line(best_.graph), best_.inputs}; })) {
      drop_nodes();
    }
    while (halve_an_axis()) {
    }
    return std::move(best_);
  }

 private:
  // A candidate that cannot be made, such as one with an index out of range, is no better.
  bool accept(const std::function<FailingCase()>& make) {
    absl::StatusOr<FailingCase> candidate = guarded(make);
    if (absl::IsCancelled(candidate.status())) throw_if_error(candidate.status());
    if (!candidate.ok() || candidate->graph.outputs().empty() || !fails_(*candidate)) return false;
    best_ = *std::move(candidate);
    return true;
  }

  // Constants come and go with their readers.
  std::vector<NodeId> computing_nodes() const {
    std::vector<NodeId> nodes;
    for (NodeId id = 0; id < best_.graph.num_nodes(); ++id) {
      if (!best_.graph.data().nodes[id].operands.empty()) nodes.push_back(id);
    }
    return nodes;
  }

  FailingCase without(const std::vector<NodeId>& nodes, size_t first, size_t end) const {
    const GraphData& graph = best_.graph.data();
    std::vector<bool> keep(graph.nodes.size(), true);
    for (size_t i = first; i < end; ++i) keep[nodes[i]] = false;
    const Excerpt excerpt = cut_out(graph, keep);
    return {excerpt.graph, values_at(best_.graph, best_.inputs, excerpt.inputs, options_)};
  }

  // From the last run to the first, so that what goes is not computed for nothing.
  void drop_nodes() {
    accept([&] { return without({}, 0, 0); });
    for (size_t run = computing_nodes().size(); run > 0;) {
      run = (std::min(run, computing_nodes().size()) + 1) / 2;
      bool shrank = false;
      for (size_t end = computing_nodes().size(); end > 0; end -= std::min(run, end)) {
        const std::vector<NodeId> nodes = computing_nodes();
        end = std::min(end, nodes.size());
        const size_t first = end - std::min(run, end);
        if (end - first < nodes.size())
          shrank |= accept([&] { return without(nodes, first, end); });
      }
      if (run == 1 && !shrank) return;
    }
  }

  bool halve_an_axis() {
    std::set<int64_t, std::greater<>> sizes;
    for (const Array& input : best_.inputs)
      sizes.insert(input.shape().begin(), input.shape().end());
    const auto halves = [&](int64_t size, bool upper) {
      return accept([&] {
        const Arrays inputs = halved(best_.graph, best_.inputs, size, upper);
        const Graph graph = retyped(best_.graph.data(), inputs);
        // Smaller tables and the same indices would be another fault.
        run_to_host(graph, inputs, options_);
        return FailingCase{graph, inputs};
      });
    };
    return std::ranges::any_of(sizes, [&](int64_t size) {
      return size > 1 && (halves(size, false) || halves(size, true));
    });
  }

  FailingCase best_;
  Test fails_;
  CompileOptions options_;
};

FailingCase shrunk(FailingCase failing, const Test& fails, const CompileOptions& options,
                   const char* if_fine) {
  failing.inputs = host_inputs(kName, failing.graph, failing.inputs);
  if (!fails(failing)) fail(kName, ": ", if_fine);
  return Shrinker(std::move(failing), fails, options).shrink();
}

}  // namespace
}  // namespace internal

absl::StatusOr<FailingCase> minimize(const FailingCase& failing, const FailureTest& fails,
                                     const CompileOptions& options) {
  using namespace internal;
  return guarded([&] {
    if (!fails) fail(kName, ": there is no test.");
    const auto test = [&](const FailingCase& part) {
      return value_or_throw(fails(part.graph, part.inputs));
    };
    return shrunk(failing, test, options, "the graph itself passes the test.");
  });
}

absl::StatusOr<FailingCase> minimize_nan(const FailingCase& failing,
                                         const CompileOptions& options) {
  using namespace internal;
  return guarded([&] {
    const GraphRun run = run_plainly(kName, failing.graph, failing.inputs, options);
    const Health given = health_of(run.inputs);
    const Health worst = health_of(run.outputs);
    if (worst != Health::finite && worst <= given) {
      fail(kName, ": an input has ", given == Health::nan ? "a NaN" : "an infinity", " already.");
    }
    const auto test = [&](const FailingCase& part) {
      return worst != Health::finite && health_of(part.inputs) <= given &&
             health_of(run_to_host(part.graph, part.inputs, options)) == worst;
    };
    return shrunk(failing, test, options, "no output has a NaN or an infinity.");
  });
}

absl::StatusOr<FailingCase> minimize_mismatch(const FailingCase& failing,
                                              const CheckOptions& options, Device other) {
  using namespace internal;
  return guarded([&] {
    if (other == options.compile.device) fail(kName, ": both devices are ", to_string(other), ".");
    const auto test = [&](const FailingCase& part) {
      return outputs_depart(run_plainly(kName, part.graph, part.inputs, options.compile),
                            run_to_host(part.graph, part.inputs, {.device = other}), options);
    };
    return shrunk(failing, test, options.compile, "the outputs agree on both devices.");
  });
}

}  // namespace plait
