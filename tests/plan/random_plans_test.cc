// Random programs under every optimisation, against the reference. PLAIT_RANDOM_PLANS sets the
// number of seeds for a longer search.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "plait/exec/plan/plan.h"
#include "plait/graph/core/buffer.h"
#include "plait/tests/plan/random_cases.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/agreement.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {
namespace {

using internal::Plan;
using internal::Step;

Plan plan_of(const Graph& graph, const CompileOptions& options) {
  return internal::make_plan(graph, internal::plan_options_for(graph, options));
}

bool has_norm(const Plan& /*plan*/, const Step& step) {
  return step.label.find("per-sample norm") != std::string::npos;
}

bool works_in_place(const Plan& /*plan*/, const Step& step) {
  const auto* kernel = std::get_if<internal::Kernel>(&step.work);
  return kernel != nullptr &&
         std::ranges::any_of(kernel->instructions, [&](const internal::Instruction& one) {
           return one.kind == internal::Instruction::Kind::load &&
                  step.arguments[one.argument].is_written;
         });
}

bool uses_a_lodger(const Plan& plan, const Step& step) {
  return std::ranges::any_of(step.arguments, [&](const internal::Argument& argument) {
    return plan.buffers[argument.buffer].scratch_offset.has_value();
  });
}

bool packs_gradients(const Plan& /*plan*/, const Step& step) {
  const auto* call = step.as<internal::Attention>();
  return call != nullptr && call->backward && step.arguments[5].buffer == step.arguments[6].buffer;
}

struct Family {
  std::string name;
  Recipe recipe;
  uint64_t seeds;
  // A fifth of the plans for CUDA must have such a step.
  bool (*is_aim)(const Plan&, const Step&);
};

void PrintTo(const Family& family, std::ostream* out) { *out << family.name; }

const Family kFamilies[] = {{"per_sample_model", per_sample_model, 12, has_norm},
                            {"batched_terms", batched_terms, 60, has_norm},
                            {"matrix_updates", matrix_updates, 100, works_in_place},
                            {"large_matrix_updates", large_matrix_updates, 18, uses_a_lodger},
                            {"packed_attention", packed_attention, 30, packs_gradients}};

uint64_t seed_count(uint64_t usual) {
  const char* count = std::getenv("PLAIT_RANDOM_PLANS");
  return count == nullptr ? usual : std::stoull(count);
}

// Gives most outputs the place of some input of their type.
CompileOptions relaxed_with_donations(const Graph& graph, Device device, uint64_t seed) {
  CompileOptions options = {.device = device, .numerics = Numerics::relaxed};
  Dice dice(seed, nullptr);
  const std::vector<NamedType> inputs = graph.inputs();
  for (const NamedType& output : graph.outputs()) {
    if (dice.one_in(4)) continue;
    for (const int64_t i : dice.permutation(std::ssize(inputs))) {
      if (inputs[i].type == output.type &&
          options.donate.emplace(inputs[i].name, output.name).second) {
        break;
      }
    }
  }
  return options;
}

// The programs keep their terms near 1.
::testing::AssertionResult matches_reference(const Arrays& actual, const RandomCase& one) {
  return agrees(actual, run_reference(one.graph, one.inputs), one.graph, one.inputs);
}

class RandomPlans : public ::testing::TestWithParam<std::tuple<Family, Device>> {
 protected:
  void SetUp() override { require_device(std::get<Device>(GetParam())); }
};
INSTANTIATE_TEST_SUITE_P(On, RandomPlans,
                         ::testing::Combine(::testing::ValuesIn(kFamilies),
                                            ::testing::Values(cpu(), cuda(0))),
                         [](const auto& test) {
                           return std::get<Family>(test.param).name + "_" +
                                  backend_name(std::get<Device>(test.param));
                         });

TEST_P(RandomPlans, EqualTheReference) {
  const auto& [family, device] = GetParam();
  const uint64_t seeds = seed_count(device == cpu() ? family.seeds : family.seeds / 6);
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RandomCase one(family.recipe, seed);
    const absl::StatusOr<Program> program =
        compile(one.graph, relaxed_with_donations(one.graph, device, seed));
    EXPECT_TRUE(program.ok()) << program.status();
    if (!program.ok()) continue;
    Arrays inputs;
    for (const Array& input : one.inputs) inputs.push_back(internal::copy_to_host(input));
    EXPECT_TRUE(matches_reference(value_of(program->run(inputs)), one));
  }
}

class SimulatedPlans : public ::testing::TestWithParam<Family> {};
INSTANTIATE_TEST_SUITE_P(Of, SimulatedPlans, ::testing::ValuesIn(kFamilies),
                         [](const auto& test) { return test.param.name; });

TEST_P(SimulatedPlans, EqualTheReferenceAndReuseMemorySafely) {
  const Family& family = GetParam();
  const uint64_t seeds = seed_count(family.seeds);
  uint64_t hits = 0;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RandomCase one(family.recipe, seed);
    CompileOptions options = relaxed_with_donations(one.graph, cuda(0), seed);
    const Plan plan = plan_of(one.graph, options);
    const auto is_aim = [&](const Step& step) { return family.is_aim(plan, step); };
    hits += std::ranges::any_of(plan.steps, is_aim) ? 1 : 0;
    const Arrays actual = simulate(plan, one.inputs, seed);
    EXPECT_TRUE(matches_reference(actual, one));

    options.donate.clear();
    options.disable = {"in_place", "branches", "outputs_as_scratch"};
    EXPECT_TRUE(is_identical(actual, simulate(plan_of(one.graph, options), one.inputs)));
  }
  RecordProperty("hits", std::to_string(hits));
  EXPECT_GE(5 * hits, seeds);
}

}  // namespace
}  // namespace plait::test
