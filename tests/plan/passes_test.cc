// The list of passes: what each stage shows, and whom the verifier blames.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string>

#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/graph/core/fail.h"
#include "plait/plait.h"
#include "plait/tests/support/status.h"

namespace plait::internal {
namespace {

using test::value_of;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

Graph layers() {
  const auto model = [](Tensor x, Tensor w, Tensor ids) {
    const Tensor h = softmax(matmul(gather(x, 0, ids), w), -1);
    return sum(gelu(matmul(h, w) * h), 0);
  };
  return value_of(capture(model, TensorType{f32, {700, 515}}, TensorType{f32, {515, 515}},
                          TensorType{i32, {333, 1}}));
}

std::string text_after(std::string_view pass, const Graph& graph, const PlanOptions& options = {}) {
  return to_string(draft_after(pass, graph, options), {.locations = false, .buffers = true});
}

TEST(PlanPasses, HaveNamesOfTheirOwnAndAreVerifiedInTests) {
  std::set<std::string_view> names;
  for (const PlanPass& pass : plan_passes())
    EXPECT_TRUE(names.insert(pass.name).second) << pass.name;
  EXPECT_TRUE(PlanOptions().verify) << "Set PLAIT_VERIFY_PLANS.";
}

TEST(PlanPasses, EachStageShowsWhatItsPassLeft) {
  const Graph graph = layers();
  EXPECT_THAT(text_after("name_origins", graph), HasSubstr("softmax("));
  EXPECT_THAT(text_after("expand", graph),
              AllOf(Not(HasSubstr("softmax(")), Not(HasSubstr("check_index"))));
  EXPECT_THAT(text_after("lower_indexing", graph), HasSubstr("check_index"));
  EXPECT_THAT(text_after("store", graph),
              AllOf(HasSubstr("loop [333] over [515]"), HasSubstr("writes: b")));
  EXPECT_THAT(text_after("fuse", graph), AllOf(HasSubstr("kernel 333 x 515"), Not(HasSubstr("@"))));
  EXPECT_EQ(text_after(plan_passes().back().name, graph),
            to_string(make_plan(graph, {}), {.locations = false, .buffers = true}));
}

TEST(PlanPasses, EveryStageCanBeShownWhetherOrNotItsPassRuns) {
  const auto looped = [](Tensor x) {
    return scan([](Tensor c, Tensor row) { return std::pair(tanh(c + row), c); }, sum(x, 0), x)
        .first;
  };
  for (const Graph& graph : {layers(), value_of(capture(looped, TensorType{f16, {5, 7}}))}) {
    for (const PlanPass& pass : plan_passes()) {
      EXPECT_NE(text_after(pass.name, graph), "") << pass.name;
      EXPECT_NE(text_after(pass.name, graph, {.target = kH100, .relaxed = true}), "") << pass.name;
    }
  }
}

TEST(PlanPasses, AMistypedNameGetsASuggestion) {
  const absl::Status status = guarded([] { draft_after("lower_matmul", layers(), {}); });
  EXPECT_THAT(std::string(status.message()), HasSubstr("Did you mean 'lower_matmuls'?"));
}

// The message of planning with a pass that does its work and then `damage`.
std::string blame(std::string_view name, const std::function<void(Draft&)>& damage) {
  PlanPasses passes = plan_passes();
  auto& run = std::ranges::find(passes, name, &PlanPass::name)->action.run;
  run = [work = run, damage](Draft& draft) {
    work(draft);
    damage(draft);
  };
  const absl::Status status = guarded([&] { make_plan(layers(), {.verify = true}, passes); });
  const std::string message(status.message());
  EXPECT_THAT(message, HasSubstr("the pass '" + std::string(name) + "' broke the plan"));
  return message;
}

Node& first_node(Draft& draft, Op op) {
  return *std::ranges::find(draft.graph.nodes, op, &Node::op);
}

Instruction& last_store(Draft& draft) {
  return std::get<Kernel>(draft.routine.steps.back().work).instructions.back();
}

TEST(PlanVerifier, NamesThePassThatBrokeAGraph) {
  EXPECT_THAT(blame("simplify", [](Draft& draft) { first_node(draft, Op::exp).operands = {0}; }),
              HasSubstr("exp: gives f32[700,515]"));
  EXPECT_THAT(blame("fold_constants", [](Draft& draft) { draft.graph.outputs[0].value = 0; }),
              HasSubstr("other inputs or outputs"));
}

TEST(PlanVerifier, HoldsLaterPassesToWhatAnEarlierOneLeft) {
  EXPECT_THAT(
      blame("split_reductions", [](Draft& draft) { first_node(draft, Op::exp).op = Op::silu; }),
      AllOf(HasSubstr("= silu."), HasSubstr("After 'expand': No calls")));
  EXPECT_THAT(blame("simplify_lowered",
                    [](Draft& draft) { first_node(draft, Op::gather).operands[1] = 2; }),
              HasSubstr("After 'lower_indexing'"));
}

TEST(PlanVerifier, NamesThePassThatBrokeTasksOrSteps) {
  EXPECT_THAT(blame("store", [](Draft& draft) { std::ranges::reverse(draft.tasks); }),
              HasSubstr("before that is written"));
  EXPECT_THAT(blame("fuse", [](Draft& draft) { draft.routine.steps.pop_back(); }),
              HasSubstr("nothing writes the output"));
  EXPECT_THAT(blame("in_place",
                    [](Draft& draft) { last_store(draft).index = last_store(draft).index + 1; }),
              HasSubstr("element 515 of a buffer of 515"));
  EXPECT_THAT(
      blame("donate", [](Draft& draft) { draft.routine.steps.back().arguments.back().buffer = 0; }),
      HasSubstr("which is an input"));
}

TEST(PlanVerifier, FindsBuffersThatOverlapWhileAlive) {
  const auto pile_up = [](Draft& draft) {
    for (PlannedBuffer& buffer : draft.routine.buffers) {
      if (buffer.kind == PlannedBuffer::Kind::arena) buffer.position = 0;
    }
  };
  EXPECT_THAT(blame("arena", pile_up), HasSubstr("overlaps"));
}

template <class Work>
int64_t count(const Plan& plan) {
  return std::ranges::count_if(plan.steps,
                               [](const Step& step) { return step.as<Work>() != nullptr; });
}

TEST(PlanTargets, ACardBeforeAmpereGetsNoCallThatNeedsIt) {
  const auto block = [](Tensor x, Tensor w) {
    const Tensor y = conv2d(x, w);
    return attention(y, y, y);
  };
  const Graph graph =
      value_of(capture(block, TensorType{bf16, {2, 3, 34, 34}}, TensorType{bf16, {8, 3, 3, 3}}));
  for (const Target& gpu : named_gpus()) {
    const Plan plan = make_plan(graph, {.target = gpu});
    const int expected = gpu.name == "t4" ? 0 : 1;
    EXPECT_EQ(count<Convolution>(plan), expected) << gpu.name;
    EXPECT_EQ(count<Attention>(plan), expected) << gpu.name;
  }
}

TEST(PlanTargets, AnUnnamedCardTakesAfterOneOfItsKind) {
  for (const Target& gpu : named_gpus()) EXPECT_EQ(gpu_most_like(gpu.architecture).name, gpu.name);
  EXPECT_EQ(gpu_most_like(70).name, "t4");
  EXPECT_EQ(gpu_most_like(86).name, "l4");
  EXPECT_EQ(gpu_most_like(103).name, "b200");
  EXPECT_EQ(gpu_most_like(120).name, "l4");
}

}  // namespace
}  // namespace plait::internal
