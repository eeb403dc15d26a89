// The passes that make a graph smaller: what each removes, and what it must leave.
#include <cmath>
#include <limits>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Names = std::vector<std::string>;
using Pass = absl::StatusOr<Graph> (*)(const Graph&);

const TensorType kMatrix = {f32, {2, 2}};

Names ops_of(const Graph& graph) {
  Names names;
  for (const internal::Node& node : graph.data().nodes) names.emplace_back(info(node.op).name);
  return names;
}

// Applies `pass` to the graph of `fn`. That may change neither the signature nor any value, even
// once autocast has been applied too.
Graph after(Pass pass, const Function& fn) {
  const Graph before = graph_of(fn, {kMatrix});
  Graph graph = value_of(pass(before));
  EXPECT_EQ(graph.inputs(), before.inputs());
  EXPECT_EQ(graph.outputs(), before.outputs());
  const Arrays inputs = {random_array(kMatrix, 1)};
  EXPECT_TRUE(is_identical(run_reference(graph, inputs), run_reference(before, inputs)));
  EXPECT_TRUE(is_identical(run_reference(value_of(autocast(graph)), inputs),
                           run_reference(value_of(autocast(before)), inputs)));
  return graph;
}

TEST(RemoveDeadCode, DropsWhatNoOutputNeeds) {
  const Function fn = [](const Tensors& x) {
    exp(cos(x[0]));
    return sin(x[0]);
  };
  EXPECT_EQ(ops_of(graph_of(fn, {kMatrix})), (Names{"cos", "exp", "sin"}));
  EXPECT_EQ(ops_of(after(remove_dead_code, fn)), Names{"sin"});
}

TEST(MergeCommonNodes, MergesWholeChains) {
  const Function fn = [](const Tensors& x) { return sin(x[0] * 2) + sin(x[0] * 2); };
  EXPECT_EQ(ops_of(after(merge_common_nodes, fn)), (Names{"literal", "multiply", "sin", "add"}));
}

TEST(MergeCommonNodes, KeepsNodesWhoseAttributesOrOperandOrderDiffer) {
  const Function sums = [](const Tensors& x) { return sum(x[0], 0) + sum(x[0], 1); };
  EXPECT_EQ(ops_of(after(merge_common_nodes, sums)), (Names{"sum", "sum", "add"}));
  const Function differences = [](const Tensors& x) { return (x[0] - 1) * (1 - x[0]); };
  EXPECT_EQ(nodes_of(after(merge_common_nodes, differences), Op::subtract).size(), 2U);
}

TEST(MergeCommonNodes, KeepsAPinnedNodeApartFromAFreeOne) {
  const Function fn = [](const Tensors& x) {
    const Tensor free = matmul(x[0], x[0]);
    const AutocastScope off({.enabled = false});
    return free - matmul(x[0], x[0]);
  };
  EXPECT_EQ(nodes_of(after(merge_common_nodes, fn), Op::dot_general).size(), 2U);
}

// Behind one merged cast the two cotangents would be added in f16, and overflow.
TEST(MergeCommonNodes, KeepsCastsApartForALaterGradient) {
  const Function fn = [](const Tensors& x) {
    const auto term = [&] { return sum(cast(cast(x[0], f16), f32) * 40000); };
    return term() + term();
  };
  const Graph gradient = value_of(grad(after(merge_common_nodes, fn)));
  EXPECT_TRUE(is_identical(run_reference(gradient, {filled_array(kMatrix, 1)})[0],
                           filled_array(kMatrix, 80000)));
}

TEST(Simplify, ComposesViews) {
  const Function reshapes = [](const Tensors& x) { return reshape(flatten(x[0]), {4, 1}); };
  EXPECT_EQ(ops_of(after(simplify, reshapes)), Names{"reshape"});
  const Function there_and_back = [](const Tensors& x) {
    return swap_axes(swap_axes(x[0], 0, 1), 0, 1);
  };
  EXPECT_EQ(ops_of(after(simplify, there_and_back)), Names{});
}

TEST(Simplify, DropsOpsThatDoNothing) {
  const Function fn = [](const Tensors& x) { return sin(-(-slice(concat(x), 0, 0)) * 1 / 1); };
  EXPECT_EQ(ops_of(after(simplify, fn)), Names{"sin"});
}

TEST(Simplify, LeavesWhatNaNAndNegativeZeroWouldNotice) {
  const double infinity = std::numeric_limits<double>::infinity();
  const auto first_value = [](const Function& fn, double x) {
    return values_of(run_reference(after(simplify, fn), {filled_array(kMatrix, x)})[0])[0];
  };
  EXPECT_TRUE(std::isnan(first_value([](const Tensors& x) { return x[0] * 0; }, infinity)));
  EXPECT_TRUE(std::isnan(first_value([](const Tensors& x) { return x[0] - x[0]; }, infinity)));
  EXPECT_FALSE(std::signbit(first_value([](const Tensors& x) { return x[0] + 0; }, -0.0)));
}

TEST(Simplify, LeavesWhatALaterAutocastWouldNotice) {
  const Function idle_cast = [](const Tensors& x) { return cast(matmul(x[0], x[0]), f32); };
  EXPECT_EQ(ops_of(after(simplify, idle_cast)), (Names{"dot_general", "cast"}));
  const Function widening = [](const Tensors& x) { return matmul(x[0], x[0]) * ones({2, 2}); };
  EXPECT_EQ(nodes_of(after(simplify, widening), Op::multiply).size(), 1U);
}

TEST(FoldConstants, ReplacesWhatDependsOnNoInput) {
  const Function fn = [](const Tensors& x) {
    return take(x[0], 0, 1 - iota(2)) + sin(iota(2, f32));
  };
  const Graph graph = after(fold_constants, fn);
  for (const Op op : {Op::iota, Op::subtract, Op::sin})
    EXPECT_TRUE(nodes_of(graph, op).empty()) << graph;
}

TEST(FoldConstants, DoesNotMakeAGraphMuchLarger) {
  const Function fn = [](const Tensors& x) {
    return x[0] + reshape(sin(iota(1 << 20, f32)), {-1, 1, 2});
  };
  const Graph graph = value_of(fold_constants(graph_of(fn, {kMatrix})));
  EXPECT_LT(value_of(serialize(graph)).size(), 10000U);
}

TEST(FoldConstants, LeavesWhatALaterAutocastWouldNotice) {
  const Function product = [](const Tensors& /*x*/) {
    return matmul(full({2, 2}, 0.1), ones({2, 2}));
  };
  EXPECT_EQ(nodes_of(after(fold_constants, product), Op::dot_general).size(), 1U);
  const Function halved = [](const Tensors& x) { return matmul(x[0], x[0]) * 0.5; };
  EXPECT_EQ(nodes_of(after(fold_constants, halved), Op::literal).size(), 1U);
}

}  // namespace
}  // namespace plait::test
