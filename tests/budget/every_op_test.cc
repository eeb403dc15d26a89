// Every sample of the laws, in chunks and with as many repeats as help, whether or not that pays.
#include <string>

#include "absl/strings/str_cat.h"
#include "plait/exec/cpu/cpu_executable.h"
#include "plait/exec/plan/plan.h"
#include "plait/tests/budget/helpers.h"
#include "plait/tests/laws/random_program.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/agreement.h"

namespace plait::test {
namespace {

void expect_same_with_savings(const Sample& sample, int64_t chunk_size) {
  SCOPED_TRACE(absl::StrCat(sample.name, " in chunks of ", chunk_size));
  const Trial trial = trial_of(sample);
  internal::PlanOptions options = {.savings = internal::Savings{chunk_size, 0, 0}};
  const Arrays actual = internal::make_cpu_executable(internal::make_plan(trial.graph, options), 1)
                            ->run(trial.inputs);
  const Arrays expected = run_graph(trial.graph, trial.inputs, {.device = cpu(), .threads = 1});
  EXPECT_TRUE(agrees(actual, expected, trial.graph, trial.inputs));
  options.target = internal::kH100;
  internal::make_plan(trial.graph, options);  // which verifies it
}

void expect_same_in_all_forms(const Sample& sample) {
  Mapping mapping = per_sample_mapping(sample);
  mapping.batch = 7;
  // Without a batch of its own, some other axis is taken for one.
  expect_same_with_savings(derivative_of(weighted_sum(sample)), 1);
  expect_same_with_savings(weighted_sum(vmapped(sample, mapping)), 2);
  expect_same_with_savings(derivative_of(vmapped(sample, mapping)), 3);
}

class Savings : public ::testing::TestWithParam<Sample> {};

TEST_P(Savings, KeepTheResults) {
  if (GetParam().inputs.empty()) return;
  expect_same_in_all_forms(GetParam());
}

INSTANTIATE_TEST_SUITE_P(Samples, Savings, ::testing::ValuesIn(small_samples()),
                         ::testing::PrintToStringParamName());

TEST(RandomPrograms, KeepTheirResultsWithSavings) {
  for (uint64_t seed = 0; seed < seed_count("PLAIT_BUDGET_SEEDS", 20); ++seed)
    expect_same_in_all_forms(random_program(seed, {.steps = 16, .smooth = true}));
}

}  // namespace
}  // namespace plait::test
