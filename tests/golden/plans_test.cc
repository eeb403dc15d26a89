// The plans for an H100 of a training step of two blocks. Planning needs no GPU. Each back end that
// is here must then compute the step as the reference does.
#include <gmock/gmock.h>

#include "plait/exec/report.h"
#include "plait/golden.h"
#include "plait/tests/golden/models.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

struct TrainingStep {
  Graph graph;
  Arrays inputs;
};

TrainingStep training_step(const Model& model) {
  const Array x = random_array({f32, model.input}, 100);
  TrainingStep step = {value_of(
      capture(value_and_grad(autocast(model.loss, f16)), named("p", model.params), named("x", x)))};
  for (const auto& [name, array] : model.params) step.inputs.push_back(array);
  step.inputs.push_back(x);
  return step;
}

TrainingStep resnet_step() { return training_step(resnet_block()); }

TrainingStep gpt2_step() {
  const Model block = transformer(1);
  const auto batch_loss = [&](const Params& params, const Tensor& x) {
    return sum(vmap(block.loss, {.in_axes = {none, 0}})(params, x));
  };
  return training_step({batch_loss, block.params, {2, block.input[0], block.input[1]}});
}

std::string h100_plan(const TrainingStep& step) {
  return internal::plan_report(step.graph, {.device = cuda(0)},
                               {.locations = false, .buffers = false});
}

TEST(GoldenPlan, OfAResNetBlock) {
  EXPECT_THAT(h100_plan(resnet_step()), matches_golden("tests/golden/plans/resnet_block.txt"));
}

TEST(GoldenPlan, OfAGpt2Block) {
  EXPECT_THAT(h100_plan(gpt2_step()), matches_golden("tests/golden/plans/gpt2_block.txt"));
}

class PlannedStep : public BackendTest {
 protected:
  static ::testing::AssertionResult agrees_with_the_reference(const TrainingStep& step) {
    return is_close(run_graph(step.graph, step.inputs), run_reference(step.graph, step.inputs),
                    {.computed_in = f16});
  }
};

TEST_P(PlannedStep, OfAResNetBlock) { EXPECT_TRUE(agrees_with_the_reference(resnet_step())); }
TEST_P(PlannedStep, OfAGpt2Block) { EXPECT_TRUE(agrees_with_the_reference(gpt2_step())); }

INSTANTIATE_TEST_SUITE_P(On, PlannedStep, ::testing::Values(cpu(), cuda(0)), backend_test_name);

}  // namespace
}  // namespace plait::test
