#include "plait/tools/benchmark/workloads.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "plait/plait.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"
#include "plait/tools/benchmark/cost.h"
#include "plait/tools/benchmark/inputs.h"

namespace plait::benchmark {
namespace {

using test::value_of;

Graph captured(const std::string& name, Variant variant = {}) {
  return value_of(find_workload(name).capture(variant));
}

TEST(Workloads, AllCaptureAtFullSizeAndGiveF32Gradients) {
  for (const Workload& workload : workloads()) {
    SCOPED_TRACE(workload.name);
    const Graph graph = captured(workload.name);
    EXPECT_FALSE(graph.outputs().empty());
    for (const NamedType& output : graph.outputs()) EXPECT_EQ(output.type.dtype, f32);
  }
}

TEST(Workloads, AnUnknownNameListsTheOthers) {
  try {
    find_workload("gpt3");
    ADD_FAILURE() << "no error";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("gpt2_grad"), std::string::npos);
  }
}

TEST(Workloads, CostsMatchCountsByHand) {
  // Only one of the two gradients is asked for, and the forward product is dead.
  const Cost tiny = cost_of(captured("tiny_matmul"));
  EXPECT_EQ(tiny.half_flops, 2 * 4 * 12 * 5 * 12);
  EXPECT_EQ(tiny.bytes, 3 * 4 * 60 * 4);

  const Cost convolution = cost_of(captured("conv_grad", {.autocast = false}));
  EXPECT_EQ(convolution.float_flops, int64_t{3} * 2 * (20 * 33 * 24 * 49) * (16 * 3 * 3));
  EXPECT_EQ(convolution.half_flops, 0);

  // Six for each weight and token, and for each term of causal attention.
  const int64_t weights = 12 * 12 * 768 * 768 + 50304 * 768;
  const int64_t attention_terms = int64_t{12} * (1024 * 1025 / 2) * 2 * 768;
  EXPECT_EQ(cost_of(captured("gpt2_grad")).half_flops, 6 * 8 * (1024 * weights + attention_terms));
}

class SmallWorkload : public testing::TestWithParam<const char*> {};

TEST_P(SmallWorkload, TheCpuAgreesWithTheReference) {
  const Graph graph = captured(GetParam(), {.small = true, .autocast = false});
  const std::vector<Array> inputs = make_inputs(graph, cpu());
  const auto run = [&](const CompileOptions& options) {
    return value_of(value_of(compile(graph, options)).run(inputs));
  };
  const std::vector<Array> expected = run({.device = reference()});
  EXPECT_GT(test::largest_finite(expected.front()), 0);
  for (const Numerics numerics : {Numerics::exact, Numerics::relaxed}) {
    EXPECT_TRUE(test::is_close(run({.device = cpu(), .numerics = numerics}), expected));
  }
}

// The reference takes too long over the others.
INSTANTIATE_TEST_SUITE_P(Workloads, SmallWorkload,
                         testing::Values("tiny_matmul", "conv_grad", "cnn_per_sample", "ensemble",
                                         "pinn"),
                         [](const auto& row) { return std::string(row.param); });

}  // namespace
}  // namespace plait::benchmark
