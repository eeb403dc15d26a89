// Nothing recurses over nodes, and no index grows with a chain. benchmark.cc has the times.
#include <gtest/gtest.h>

#include "plait/exec/plan/plan.h"
#include "plait/graph/ir.h"
#include "plait/plait.h"
#include "plait/tests/scale/shapes.h"
#include "plait/tests/scale/stages.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

class LongGraph : public ::testing::TestWithParam<GraphShape> {};

// The stack has about 50 bytes for each node of the chain.
TEST_P(LongGraph, EveryStageWorksOnASmallStack) {
  const int64_t nodes = GetParam().name == std::string("chain") ? 5000 : 1000;
  for (const Stage& stage : all_stages()) {
    EXPECT_NO_THROW(on_a_small_stack([&] {
      stage.prepare(GetParam().capture(nodes), ::testing::TempDir())();
    })) << stage.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, LongGraph,
                         ::testing::ValuesIn(graph_shapes().begin(), graph_shapes().end()),
                         [](const auto& shape) { return shape.param.name; });

// `benchmark chain 1000000` takes it through the other stages, in minutes.
TEST(AChainOfAMillion, IsCapturedStoredAndDestroyedOnASmallStack) {
  on_a_small_stack([] {
    const std::string bytes = value_of(serialize(graph_shapes()[0].capture(1'000'000)));
    EXPECT_GT(value_of(deserialize(bytes)).data().nodes.size(), 1'000'000);
  });
}

class LongGraphs : public BackendTest {};

TEST_P(LongGraphs, GradientsAgreeWithTheReference) {
  for (const GraphShape& shape : graph_shapes()) {
    const Graph graph = value_of(value_and_grad(shape.capture(200)));
    Arrays inputs;
    for (const NamedType& input : graph.inputs()) {
      inputs.push_back(random_array(input.type, inputs.size(), 0.01, 0.1));
    }
    EXPECT_TRUE(is_close(run_graph(graph, inputs), run_reference(graph, inputs))) << shape.name;
  }
}

PLAIT_INSTANTIATE_ON_BACKENDS(LongGraphs);

// Each reshape that cuts across a transpose doubles the index of a load.
TEST(LongGraphPlan, AChainOfViewsIsCutBeforeItsIndexGrowsLarge) {
  const auto shuffles = [](Tensor x) {
    for (int i = 0; i < 14; ++i) x = -swap_axes(reshape(x, {i % 2 == 0 ? 6 : 10, -1}), 0, 1);
    return x;
  };
  const Graph graph = value_of(capture(shuffles, TensorType{f32, {210}}));
  for (const internal::Step& step : internal::make_plan(graph, {}).steps) {
    for (const internal::Instruction& one : std::get<internal::Kernel>(step.work).instructions) {
      int digits = 0;
      one.index.for_each_leaf([&](const internal::Digit&) { ++digits; });
      EXPECT_LT(digits, 1000);
    }
  }
}

}  // namespace
}  // namespace plait::test
