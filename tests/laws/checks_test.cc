// The checks that find users' faults find none in a sample.
#include <gtest/gtest.h>

#include "plait/plait.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

class Checks : public ::testing::TestWithParam<Sample> {
 protected:
  const CheckOptions options_ = {{.device = cpu()}};
};

Samples differentiable_samples() {
  Samples samples = small_samples();
  const auto is_a_float = [](const NamedType& value) { return is_float(value.type.dtype); };
  std::erase_if(samples, [&](const Sample& sample) {
    return !sample.no_reverse_mode.empty() || float_inputs(sample).empty() ||
           std::ranges::none_of(graph_of(sample).outputs(), is_a_float);
  });
  return samples;
}

INSTANTIATE_TEST_SUITE_P(Laws, Checks, ::testing::ValuesIn(differentiable_samples()),
                         ::testing::PrintToStringParamName());

TEST_P(Checks, RaiseNoFalseAlarm) {
  const Sample& sample = GetParam();
  // Some samples are gradients themselves, and for those the check wants to be told the inputs.
  CheckOptions by_all = options_;
  for (const size_t i : float_inputs(sample))
    by_all.wrt.push_back(graph_of(sample).inputs()[i].name);
  const CheckResult gradients = value_of(check_grads(graph_of(sample), inputs_of(sample), by_all));
  EXPECT_TRUE(gradients.passed || !sample.has_exact_gradient) << gradients.text;
  const CheckResult rounding =
      value_of(check_rounding(graph_of(sample), inputs_of(sample), options_));
  EXPECT_TRUE(rounding.passed) << rounding.text;
}

}  // namespace
}  // namespace plait::test
