// The laws about the graphs themselves, which need no back end, and the coverage of the op table.
#include <gtest/gtest.h>

#include <set>
#include <string>

#include "plait/graph/ir.h"
#include "plait/plait.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/tests/laws/reach.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/cuda_kernels.h"
#include "plait/tests/support/graphs.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using internal::Batching;
using internal::Family;
using internal::GraphData;
using internal::Node;
using internal::Op;
using internal::OpInfo;

class Graphs : public ::testing::TestWithParam<Sample> {};
class CudaKernels : public ::testing::TestWithParam<Sample> {};

INSTANTIATE_TEST_SUITE_P(Laws, Graphs, ::testing::ValuesIn(small_samples()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Laws, CudaKernels, ::testing::ValuesIn(all_samples()),
                         ::testing::PrintToStringParamName());

bool is_contraction(Op op) {
  return info(op).family == Family::contraction || op == Op::linear || op == Op::conv_transpose;
}

// The law is about one transform at a time. A later grad turns a broadcast into a sum, and a cast
// on the other side of that is one more rounding.
//
// In a random program, the two forms may also order a body's captured tensors differently, put a
// cast and a view within a body in either order, or give a default zero another type. Then their
// results must have the same types and bits.
TEST_P(Graphs, FunctionFormEqualsRewriteOfSavedGraph) {
  for (const Order& order : orders_for(GetParam())) {
    Sample before = GetParam();
    for (const Transform transform : order) {
      const Sample after = transformed(before, {transform});
      const Graph function_form = graph_of(after);
      const Graph graph_form = rewritten(before, {transform});
      ::testing::AssertionResult same =
          is_same_graph(function_form, graph_form, Sameness::up_to_casts_around_views);
      if (!same && GetParam().name.starts_with("random_program")) {
        const Arrays inputs = inputs_of(after);
        same =
            is_identical(run_reference(function_form, inputs), run_reference(graph_form, inputs));
      }
      ASSERT_TRUE(same) << after.name;
      before = after;
    }
  }
}

// Such as "dot_general: f16 f16 -> f16", for each live node that does more than move or cast.
std::multiset<std::string> compute_signatures(const Graph& graph) {
  const GraphData live = without_dead_nodes(graph.data());
  std::multiset<std::string> signatures;
  for (const Node& node : live.nodes) {
    const OpInfo& op = info(node.op);
    if (op.family == Family::view || op.family == Family::source || node.op == Op::cast) continue;
    std::string signature = std::string(op.name) + ":";
    for (const TensorType& type : live.types_of(node.operands)) {
      signature += " " + to_string(type.dtype);
    }
    signatures.insert(signature + " -> " + to_string(live.types[node.results[0]].dtype));
  }
  return signatures;
}

TEST_P(Graphs, AutocastAndVmapGiveTheSameTypesInEitherOrder) {
  for (const Sample& subject : {GetParam(), derivative_of(GetParam())}) {
    for (const Transform mapping : {Transform::vmap, Transform::vmap_last_input}) {
      EXPECT_EQ(compute_signatures(rewritten(subject, {mapping, Transform::autocast})),
                compute_signatures(rewritten(subject, {Transform::autocast, mapping})))
          << subject.name;
    }
  }
}

TEST_P(Graphs, NoContractionMixesTypes) {
  for (const Order& order : orders_for(GetParam())) {
    const Sample function = transformed(GetParam(), order);
    const Graph graph = graph_of(function);
    EXPECT_EQ(verify(graph), absl::OkStatus()) << function.name;
    for (const Node& node : graph.data().nodes) {
      if (!is_contraction(node.op)) continue;
      const internal::Types types = graph.data().types_of(node.operands);
      EXPECT_EQ(types[0].dtype, types[1].dtype) << info(node.op).name << " in " << function.name;
    }
  }
}

TEST_P(Graphs, TextAndBinaryFormsRoundTrip) {
  for (const Sample& subject :
       {GetParam(), derivative_of(per_sample_gradient_of(GetParam(), f16))}) {
    const Graph graph = graph_of(subject);
    const std::string text = to_text(graph);
    const std::string bytes = value_of(serialize(graph));
    for (const Graph& copy : {value_of(parse_text(text)), value_of(deserialize(bytes))}) {
      EXPECT_TRUE(same_nodes(copy.data(), graph.data())) << subject.name;
      EXPECT_EQ(to_text(copy), text);
      EXPECT_TRUE(value_of(serialize(copy)) == bytes) << subject.name;
    }
  }
}

// So that a reason cannot outlive the gap that it explains.
TEST_P(Graphs, ModesThatAreSaidToBeMissingGiveErrors) {
  if (!GetParam().no_reverse_mode.empty()) {
    EXPECT_ANY_THROW(graph_of(gradient_of(GetParam())));
  }
  if (!GetParam().no_forward_mode.empty()) {
    EXPECT_ANY_THROW(graph_of(jvp_of(GetParam())));
  }
}

TEST_P(CudaKernels, Compile) {
  if (!has_nvrtc()) GTEST_SKIP() << "this build has no CUDA";
  const Trials trials = {trial_of(GetParam()), trial_of(per_sample_gradient_of(GetParam(), bf16))};
  EXPECT_TRUE(cuda_kernels_compile(joined(trials).graph));
}

// The graph of `node` alone, with its second operand in another type.
Graph with_mixed_operands(const GraphData& graph, Node node) {
  GraphData alone;
  for (auto& operand : node.operands) {
    operand = alone.add_input(absl::StrCat("x", alone.inputs.size()), graph.types[operand]);
  }
  node.results.clear();
  node.provenance = {};
  alone.outputs.push_back({"out", alone.add_node(node).results[0]});
  alone.types[node.operands[1]].dtype = f16;
  return Graph(alone);
}

TEST(Verifier, RejectsEveryContractionOfMixedTypes) {
  std::set<Op> tried;
  for (const Sample& sample : layer_samples()) {
    const Graph graph = graph_of(derivative_of(sample));
    for (const Node& node : graph.data().nodes) {
      if (!is_contraction(node.op) || !tried.insert(node.op).second) continue;
      EXPECT_TRUE(fails_with(verify(with_mixed_operands(graph.data(), node)),
                             {info(node.op).name, "f32", "f16"}));
    }
  }
  for (const OpInfo& op : internal::all_ops()) {
    EXPECT_EQ(tried.contains(op.op), is_contraction(op.op)) << op.name;
  }
}

// The op must read an input, or no law would map it or differentiate it.
TEST(Coverage, EveryOpHasASample) {
  std::set<Op> reached;
  for (const Sample& sample : op_samples()) {
    reached.merge(ops_reached_by(derivative_of(derivative_of(sample))));
    reached.merge(ops_reached_by(sample));
  }
  // named_sizes_test.cc gives the samples' sizes names.
  reached.merge(ops_reached_by(derivative_of({"mean", {{{Dim("n")}}}, PLAIT_RESULTS(mean(x[0]))})));
  for (const OpInfo& op : internal::all_ops()) {
    EXPECT_TRUE(reached.contains(op.op)) << op.name << " needs a sample in tests/laws";
  }
}

TEST(Coverage, EveryOpHasItsRules) {
  for (const OpInfo& op : internal::all_ops()) {
    EXPECT_TRUE(has_vjp_rule(op.op)) << op.name;
    const bool needs_no_rule = op.family == Family::source || op.family == Family::call ||
                               op.family == Family::control || op.family == Family::custom;
    EXPECT_TRUE(needs_no_rule || op.batching != Batching::none) << op.name;
  }
}

// vmap shifts `axis` and `axes`, and data_parallel keeps them whole.
TEST(Coverage, AnOpNamesAxesJustIfItsBatchingSaysSo) {
  for (const OpInfo& op : internal::all_ops()) {
    EXPECT_EQ(op.batching == Batching::named_axes || op.batching == Batching::lines,
              op.attributes.find("axis") != std::string_view::npos ||
                  op.attributes.find("axes") != std::string_view::npos)
        << op.name;
  }
}

}  // namespace
}  // namespace plait::test
