// Diffs of seeded random graphs, and of long chains, after shuffles and edits.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "plait/graph/diff/alignment.h"
#include "plait/graph/diff/diff.h"
#include "plait/graph/io/text.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using internal::GraphData;
using internal::Node;
using internal::NodeId;
using internal::Op;
using internal::ValueId;

// Every value has this type and every node one result, so node i defines value kInputs + i.
TensorType value_type() { return {f32, {2}}; }
constexpr int kInputs = 2;

GraphData with_inputs() {
  GraphData graph;
  graph.add_input("x", value_type());
  graph.add_input("y", value_type());
  return graph;
}

Node filled_with(double value) {
  return {.op = Op::full,
          .attributes = {{"dtype", f32}, {"shape", value_type().shape}, {"value", value}}};
}

Node cast_of(ValueId value) {
  return {.op = Op::cast,
          .operands = {value},
          .attributes = {{"dtype", f32}, {"reason", std::string("user")}}};
}

// Of few kinds of nodes, so that many are equal. Many are dead too.
GraphData random_graph(Random& random, int size, int outputs) {
  GraphData graph = with_inputs();
  const auto any_value = [&] {
    const int64_t count = std::ssize(graph.types);
    const int64_t reach = random.below(2) == 0 ? count : std::min<int64_t>(count, 4);
    return static_cast<ValueId>(count - 1 - random.below(reach));
  };
  for (int i = 0; i < size; ++i) {
    const int64_t kind = i + 1 < size ? random.below(7) : 6;  // the last one has operands
    if (kind == 0) {
      graph.add_node(filled_with(random.below(2) == 0 ? 0.0 : -0.0));
    } else if (kind < 4) {
      graph.add_node({.op = kind == 1 ? Op::exp : Op::tanh, .operands = {any_value()}});
    } else {
      graph.add_node({.op = Op::add, .operands = {any_value(), any_value()}});
    }
  }
  for (int i = 0; i < outputs; ++i) graph.outputs.push_back({"o" + std::to_string(i), any_value()});
  return graph;
}

// Node i becomes node `places[i]`. The result is well formed only if that order is possible.
GraphData reordered(const GraphData& graph, const std::vector<NodeId>& places) {
  GraphData result = graph;
  const auto move = [&](ValueId& value) {
    if (value >= kInputs) value = kInputs + places[value - kInputs];
  };
  for (size_t i = 0; i < places.size(); ++i) {
    Node& node = result.nodes[places[i]] = graph.nodes[i];
    std::ranges::for_each(node.operands, move);
    move(node.results[0]);
  }
  for (auto& output : result.outputs) move(output.value);
  return result;
}

GraphData shuffled(const GraphData& graph, Random& random) {
  std::vector<double> times(graph.types.size());
  for (const Node& node : graph.nodes) {
    double ready = 0;
    for (const ValueId operand : node.operands) ready = std::max(ready, times[operand]);
    times[node.results[0]] = ready + random.uniform(0.01, 10);
  }
  std::vector<NodeId> order(graph.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](NodeId id) { return times[kInputs + id]; });
  std::vector<NodeId> places(order.size());
  for (NodeId i = 0; i < std::ssize(order); ++i) places[order[i]] = i;
  return reordered(graph, places);
}

// Casts the first operand of each of `users`, for that user alone.
GraphData with_casts(const GraphData& graph, const std::set<NodeId>& users) {
  GraphData result = with_inputs();
  std::vector<ValueId> values = {0, 1};
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node node = graph.nodes[id];
    for (ValueId& operand : node.operands) operand = values[operand];
    if (users.contains(id))
      node.operands[0] = result.add_node(cast_of(node.operands[0])).results[0];
    node.results.clear();
    values.push_back(result.add_node(node).results[0]);
  }
  for (const auto& [name, value] : graph.outputs) result.outputs.push_back({name, values[value]});
  return result;
}

NodeId any_user(const GraphData& graph, Random& random) {
  std::vector<NodeId> users;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (!graph.nodes[id].operands.empty()) users.push_back(id);
  }
  return users.at(random.below(std::ssize(users)));
}

GraphDiff diff_of(const GraphData& before, const GraphData& after) {
  return value_of(diff(Graph(before), Graph(after)));
}

std::string summary_of(const GraphData& before, const GraphData& after) {
  return summary(diff_of(before, after).alignment());
}

// Tries every order of the nodes.
bool is_a_reordering(const GraphData& a, const GraphData& b) {
  std::vector<NodeId> places(a.nodes.size());
  std::iota(places.begin(), places.end(), 0);
  bool found = same_nodes(a, b);
  while (!found && std::ranges::next_permutation(places).found) {
    found = same_nodes(reordered(a, places), b);
  }
  return found;
}

TEST(RandomDiff, AShuffleIsNoChange) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Random random(seed);
    const GraphData graph =
        random_graph(random, 5 + static_cast<int>(seed % 150), static_cast<int>(seed % 4));
    ASSERT_EQ(to_text(diff_of(graph, shuffled(graph, random))), "") << "seed " << seed;
  }
}

TEST(RandomDiff, SameMeansWhatTryingEveryOrderSays) {
  int same = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Random random(seed);
    const GraphData graph = random_graph(random, 5, static_cast<int>(seed % 2));
    GraphData other = graph;
    Node& node = other.nodes[any_user(other, random)];
    node.operands.back() = static_cast<ValueId>(random.below(node.results[0]));
    if (seed % 3 == 0) std::ranges::reverse(node.operands);
    other = shuffled(other, random);
    const bool expected = is_a_reordering(graph, other);
    ASSERT_EQ(diff_of(graph, other).empty(), expected) << Graph(graph) << Graph(other);
    same += expected ? 1 : 0;
  }
  EXPECT_GT(same, 100);
  EXPECT_LT(same, 900);
}

TEST(RandomDiff, OneEditIsOneChange) {
  for (uint64_t seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const GraphData graph = without_dead_nodes(random_graph(random, 200, 8));
    GraphData other = graph;
    const NodeId id = any_user(graph, random);
    Node& node = other.nodes[id];
    if (seed % 3 == 0) {
      other = with_casts(graph, {id});
    } else if (seed % 3 == 1) {
      node.op = node.op == Op::add ? Op::multiply : Op::log;
    } else {
      node.pinned = true;
    }
    other = shuffled(other, random);
    ASSERT_EQ(summary_of(graph, other), seed % 3 == 0 ? "1 added, 1 changed" : "1 changed")
        << "seed " << seed << "\n"
        << diff_of(graph, other);
  }
}

// Layers of x + 2 * tanh(x), which nothing tells apart but their place. With `shared`, they all
// read one factor.
GraphData equal_layers(int nodes, bool shared) {
  GraphData graph = with_inputs();
  const auto add = [&](const Node& node) { return graph.add_node(node).results[0]; };
  ValueId x = 0;
  while (std::ssize(graph.nodes) < nodes) {
    const ValueId factor = shared ? 1 : add(filled_with(2));
    const ValueId activation = add({.op = Op::tanh, .operands = {x}});
    x = add({.op = Op::add,
             .operands = {x, add({.op = Op::multiply, .operands = {factor, activation}})}});
  }
  graph.outputs.push_back({"out", x});
  return graph;
}

GraphData plain_chain(int nodes) {
  GraphData graph = with_inputs();
  for (ValueId i = 0; i < nodes; ++i) graph.add_node({.op = Op::tanh, .operands = {i + 1}});
  graph.outputs.push_back({"out", nodes + 1});
  return graph;
}

TEST(LargeDiff, OneCastShowsAsItselfAndItsUser) {
  const GraphData chain = plain_chain(10000);
  EXPECT_EQ(to_text(diff_of(chain, with_casts(chain, {5000}))),
            "added\n"
            "+ %5002: f32[2] = cast(%5001) {reason=\"user\"}\n"
            "changed operand 0\n"
            "- %5002: f32[2] = tanh(%5001)\n"
            "+ %5003: f32[2] = tanh(%5002)\n"
            "1 added, 1 changed\n");
}

TEST(LargeDiff, ManyCastsAmongEqualLayersShowAsThemselvesAndTheirUsers) {
  Random random(1);
  for (const GraphData& graph :
       {plain_chain(10000), equal_layers(10000, false), equal_layers(10000, true)}) {
    for (const size_t count : {1, 2, 300}) {
      std::set<NodeId> users;
      while (users.size() < count) {
        const auto id = static_cast<NodeId>(random.below(std::ssize(graph.nodes)));
        if (!graph.nodes[id].operands.empty()) users.insert(id);
      }
      const GraphData other = shuffled(with_casts(graph, users), random);
      const std::string number = std::to_string(count);
      EXPECT_EQ(summary_of(graph, other), number + " added, " + number + " changed");
      EXPECT_EQ(summary_of(other, graph), number + " removed, " + number + " changed");
    }
  }
}

TEST(LargeDiff, ChangedOpsAmongEqualLayersDoNotShiftTheRest) {
  const GraphData graph = equal_layers(10000, false);
  GraphData other = graph;
  for (const NodeId layer : {100, 101, 900, 2000}) other.nodes[4 * layer + 1].op = Op::exp;
  EXPECT_EQ(summary_of(graph, other), "4 changed");
}

TEST(LargeDiff, TakesAHundredThousandNodesDeepOrWide) {
  GraphData wide = with_inputs();
  for (int i = 0; i < 100000; ++i) wide.add_node({.op = Op::exp, .operands = {0}});
  EXPECT_EQ(summary_of(wide, with_casts(wide, {7})), "1 added, 1 changed");
  const GraphData deep = equal_layers(100000, true);
  EXPECT_EQ(summary_of(deep, with_casts(deep, {7, 99000})), "2 added, 2 changed");
}

}  // namespace
}  // namespace plait::test
