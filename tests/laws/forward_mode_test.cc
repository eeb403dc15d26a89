// The laws of jvp, for each sample.
#include <gtest/gtest.h>

#include <cmath>
#include <string>

#include "plait/plait.h"
#include "plait/rewrite/autodiff/rules/jvp_rules.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/agreement.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {
namespace {

using ::testing::ValuesIn;

Arrays on_reference(const Sample& sample) {
  return run_reference(graph_of(sample), inputs_of(sample));
}

class ForwardMode : public ::testing::TestWithParam<Sample> {
 protected:
  static void expect_agreement(Device device) {
    const Sample plain = jvp_of(GetParam());
    const Sample lowered = jvp_of(under_autocast(GetParam(), bf16));
    const Trials trials = {trial_of(plain), trial_of(under_autocast(plain, f16)),
                           trial_of(vmapped(lowered, per_sample_mapping(lowered))),
                           trial_of(jvp_of(derivative_of(GetParam())))};
    const std::vector<Arrays> actual = run_together(trials, {.device = device});
    const std::vector<Arrays> expected = reference_results(trials);
    for (size_t i = 0; i < trials.size(); ++i) {
      EXPECT_TRUE(agrees(actual[i], expected[i], trials[i].graph, trials[i].inputs))
          << trials[i].name;
    }
  }
};

Samples samples_with_forward_mode() {
  Samples samples = small_samples();
  std::erase_if(samples, [](const Sample& sample) { return !sample.no_forward_mode.empty(); });
  return samples;
}

INSTANTIATE_TEST_SUITE_P(Laws, ForwardMode, ValuesIn(samples_with_forward_mode()),
                         ::testing::PrintToStringParamName());

void expect_finite_differences(const Sample& sample) {
  // Rounding costs about 1e-16 / kStep of a result, and the third derivative kStep squared.
  constexpr double kStep = 1e-6;
  constexpr double kTolerance = 1e-7;
  const Positions moving = float_inputs(sample);
  const Trial trial = trial_of(jvp_of(sample));
  const auto results_at = [&](double step) {
    Arrays inputs = inputs_of(sample);
    for (size_t i = 0; i < moving.size(); ++i) {
      const std::vector<double> direction = values_of(trial.inputs[inputs.size() + i]);
      std::vector<double> values = values_of(inputs[moving[i]]);
      for (size_t k = 0; k < values.size(); ++k) values[k] += step * direction[k];
      inputs[moving[i]] = make_array(inputs[moving[i]].type(), values);
    }
    return run_reference(graph_of(sample), inputs);
  };
  const Arrays above = results_at(kStep);
  const Arrays below = results_at(-kStep);
  const Arrays outputs = run_reference(trial.graph, trial.inputs);
  size_t next = above.size();
  for (size_t i = 0; i < above.size(); ++i) {
    if (!is_float(above[i].dtype())) continue;
    ASSERT_EQ(outputs.at(next).type(), above[i].type());
    const std::vector<double> tangent = values_of(outputs[next++]);
    const std::vector<double> high = values_of(above[i]);
    const std::vector<double> low = values_of(below[i]);
    for (size_t k = 0; k < tangent.size(); ++k) {
      const double slope = (high[k] - low[k]) / (2 * kStep);
      ASSERT_NEAR(tangent[k], slope, kTolerance * (1 + std::abs(slope) + std::abs(high[k])))
          << "in result " << i << " of " << sample.name;
    }
  }
}

TEST_P(ForwardMode, MatchesFiniteDifferencesToSecondOrder) {
  if (!GetParam().has_exact_gradient) return;
  const Sample function = in_dtype(GetParam(), f64);
  for (const Sample& subject : {function, derivative_of(function), jvp_of(function)}) {
    expect_finite_differences(subject);
  }
}

// <w, J t> = <J' w, t>. With one moving input at a time, the other tangents are symbolic zeros.
TEST_P(ForwardMode, IsTheTransposeOfReverseMode) {
  if (!GetParam().no_reverse_mode.empty()) GTEST_SKIP() << GetParam().no_reverse_mode;
  const Sample function = in_dtype(GetParam(), f64);
  for (const Sample& subject : {function, gradient_of(function)}) {
    const Arrays gradients = on_reference(gradient_of(subject));
    const Positions floats = float_inputs(subject);
    for (size_t i = 0; i < floats.size(); ++i) {
      const Trial trial = trial_of(jvp_of(weighted_sum(subject), {floats[i]}));
      const std::vector<double> direction = values_of(trial.inputs.back());
      const std::vector<double> gradient = values_of(gradients[i]);
      double product = 0;
      double size = 1;
      for (size_t k = 0; k < gradient.size(); ++k) {
        product += gradient[k] * direction[k];
        size += std::abs(gradient[k] * direction[k]);
      }
      EXPECT_NEAR(values_of(run_reference(trial.graph, trial.inputs).back())[0], product,
                  size * tolerance_of(narrowest_float(trial.graph)))
          << "by input " << floats[i] << " of " << subject.name;
    }
  }
}

TEST_P(ForwardMode, CommutesWithVmap) {
  const Sample& function = GetParam();
  for (const int64_t batch : {0, 1, 2}) {
    Mapping inner = per_sample_mapping(function);
    inner.batch = batch;
    const Sample outside = jvp_of(vmapped(function, inner));
    Mapping outer = inner;
    for (const size_t i : float_inputs(function)) outer.axes.push_back(inner.axes[i]);
    const Arrays expected = on_reference(looped(jvp_of(function), outer));
    for (const Sample& subject : {outside, vmapped(jvp_of(function), outer)}) {
      EXPECT_TRUE(agrees(on_reference(subject), expected, graph_of(subject), inputs_of(subject)))
          << subject.name;
    }
  }
}

TEST_P(ForwardMode, KeepsTheResultsAndTypesOfAutocast) {
  const Sample lowered = under_autocast(GetParam(), f16);
  const Arrays expected = on_reference(lowered);
  for (const Sample& subject : {jvp_of(lowered), under_autocast(jvp_of(lowered), bf16)}) {
    const Arrays outputs = on_reference(subject);
    size_t next = expected.size();
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_identical(outputs[i], expected[i])) << subject.name;
      if (!is_float(expected[i].dtype())) continue;
      EXPECT_EQ(outputs.at(next++).type(), expected[i].type()) << subject.name;
    }
  }
}

TEST_P(ForwardMode, FunctionFormEqualsRewriteOfSavedGraph) {
  const Sample& function = GetParam();
  for (const Sample& subject : {function, under_autocast(function, f16), derivative_of(function)}) {
    GradOptions options;
    for (const size_t i : float_inputs(subject)) options.wrt.push_back("arg0." + std::to_string(i));
    if (options.wrt.empty()) continue;
    const Graph loaded = value_of(deserialize(value_of(serialize(graph_of(subject)))));
    const Graph rewrite = value_of(parse_text(to_text(value_of(jvp(loaded, options)))));
    EXPECT_TRUE(is_same_graph(graph_of(jvp_of(subject)), rewrite)) << subject.name;
  }
}

TEST_P(ForwardMode, AgreesWithTheReference_cpu) { expect_agreement(cpu()); }

TEST_P(ForwardMode, AgreesWithTheReference_cuda) {
  require_device(cuda());
  if (!IsSkipped() && !HasFatalFailure()) expect_agreement(cuda());
}

TEST(Coverage, EveryOpHasAJvpRule) {
  for (const internal::OpInfo& op : internal::all_ops()) {
    EXPECT_TRUE(has_zero_derivative(op.op) || find_jvp_rule(op.op) != nullptr) << op.name;
  }
}

}  // namespace
}  // namespace plait::test
