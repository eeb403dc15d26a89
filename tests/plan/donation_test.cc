// Donated inputs: the values, the memory, and what becomes of the caller's arrays.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "plait/exec/plan/ir/dependencies.h"
#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/exec/report.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using Names = std::map<std::string, std::string>;

Array floats(const std::vector<double>& values) {
  return make_array({f32, {std::ssize(values)}}, values);
}

class Donation : public BackendTest {
 protected:
  template <class Fn>
  static auto donating(const Fn& fn, const Names& names) {
    return jit(fn, {.device = device(), .donate = names});
  }
};
PLAIT_INSTANTIATE_ON_BACKENDS(Donation);

TEST_P(Donation, AStepGivesWhatItGivesWithoutDonation) {
  const auto step = [](const std::pair<Tensor, Tensor>& state, const Tensor& x) {
    const auto& [w, velocity] = state;
    const Tensor slope = grad([&](const Tensor& v) { return mean(tanh(matmul(x, v))); })(w);
    const Tensor next = 0.9 * velocity + slope;
    return std::pair(w - 0.1 * next, next);
  };
  const auto start = [] {
    return std::pair(random_array({f32, {64, 96}}, 1), random_array({f32, {64, 96}}, 2));
  };
  const Array x = random_array({f32, {48, 64}}, 3);
  const auto plain = donating(step, {});
  const auto in_place = donating(step, {{"arg0", "out"}});
  auto expected = start();
  auto actual = start();
  for (int i = 0; i < 5; ++i) {
    expected = value_of(plain(expected, x));
    actual = value_of(in_place(actual, x));
  }
  EXPECT_TRUE(is_identical(tree_leaves<Array>(actual), tree_leaves<Array>(expected)));
}

TEST_P(Donation, OldValuesLastUntilTheirLastReader) {
  const auto fn = [](const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& d) {
    return std::tuple(b, a, flip(c, 0) + 1, d + 1, d, d - sum(d));
  };
  const auto swap =
      donating(fn, {{"arg0", "out.0"}, {"arg1", "out.1"}, {"arg2", "out.2"}, {"arg3", "out.3"}});
  const TensorType type = {f32, {3000}};
  const auto run_with = [&](const auto& compiled) {
    return tree_leaves<Array>(value_of(compiled(random_array(type, 1), random_array(type, 2),
                                                random_array(type, 3), random_array(type, 4))));
  };
  EXPECT_TRUE(is_identical(run_with(swap), run_with(donating(fn, {}))));
}

TEST_P(Donation, OneArrayMayBeGivenTwice) {
  const auto fn = [](const Tensor& a, const Tensor& b) { return std::pair(a + 1, b + a + 5); };
  const Array zero = floats({0, 0});
  const auto [a, b] = value_of(donating(fn, {{"arg0", "out.0"}, {"arg1", "out.1"}})(zero, zero));
  EXPECT_TRUE(is_identical({a, b}, {floats({1, 1}), floats({5, 5})}));
}

TEST_P(Donation, ASpentArrayIsAnErrorAndNotAWrongNumber) {
  const auto increment = donating([](const Tensor& x) { return x + 1; }, {{"arg0", "out"}});
  const Array first = floats({1});
  const Array second = value_of(increment(first));
  const Array third = value_of(increment(second));
  for (const Array& spent : {first, second}) {
    EXPECT_TRUE(fails_with(spent.to_vector<float>().status(), {"donated"}));
    EXPECT_TRUE(fails_with(increment(spent).status(), {"input 0 (arg0) was donated"}));
  }
  EXPECT_TRUE(is_identical(third, floats({3})));
}

TEST_P(Donation, ARefusedCallLeavesTheStateWhole) {
  const Array state = floats({1, 2});
  const Graph graph =
      value_of(capture([](const Tensor& a, const Tensor& b) { return a + b; }, state, state));
  const Program program =
      value_of(compile(graph, {.device = device(), .donate = {{"arg0", "out"}}}));
  EXPECT_FALSE(program.run({state, floats({1})}).ok());
  EXPECT_TRUE(is_identical(state, floats({1, 2})));
}

TEST(DonationOnTheCpu, ABadIndexLeavesTheStateWhole) {
  const auto fn = [](const Tensor& state, const Tensor& table, const Tensor& ids) {
    const Tensor next = state + 1;
    return std::pair(next, take(table, 0, ids));
  };
  const Array state = floats({1, 2});
  const auto step = jit(fn, {.device = cpu(), .donate = {{"arg0", "out.0"}}});
  EXPECT_TRUE(
      fails_with(step(state, floats({7}), make_array({i64, {1}}, {3})).status(), {"index"}));
  EXPECT_TRUE(is_identical(state, floats({1, 2})));
}

TEST(DonationPlan, AnUpdateIsOneKernelAndNeedsNoFurtherMemory) {
  const auto update = [](const Tensor& w, const Tensor& m, const Tensor& g) {
    const Tensor next = 0.9 * m + g;
    return std::pair(w - next, next);
  };
  const TensorType type = {f32, {1024, 1024}};
  const Graph graph = value_of(capture(update, type, type, type));
  const CompileOptions options = {.device = cuda(0),
                                  .donate = {{"arg0", "out.0"}, {"arg1", "out.1"}}};
  EXPECT_EQ(internal::planned_memory(graph, options).peak(), 3 * type.num_bytes());
  EXPECT_EQ(internal::make_plan(graph, internal::plan_options_for(graph, options)).steps.size(), 1);
}

TEST(DonationPlan, WrongNamesAndTypesAreRejected) {
  const TensorType type = {f32, {2}};
  const Graph graph = value_of(capture(
      [](const Tensor& a, const Tensor& b) { return std::pair(a + b, sum(a)); }, type, type));
  const auto status = [&](const Names& names) {
    return compile(graph, {.device = reference(), .donate = names}).status();
  };
  EXPECT_TRUE(fails_with(status({{"arg", "out.0"}}), {"no input 'arg'"}));
  EXPECT_TRUE(fails_with(status({{"arg0", "out"}}), {"no output 'out'"}));
  EXPECT_TRUE(fails_with(status({{"arg0", "out.1"}}), {"f32[2]", "f32[]"}));
  EXPECT_TRUE(fails_with(status({{"arg0", "out.0"}, {"arg1", "out.0"}}), {"twice"}));
}

// On a GPU the gradients may be those of a failed run, and steps may run in any order that their
// dependencies allow.
TEST(DonationOnAGpu, EachUpdateHaltsOnAnErrorAndComesAfterAllChecks) {
  for (const bool checks : {false, true}) {
    const auto fn = [&](const Tensor& w, const Tensor& g, const Tensor& table, const Tensor& ids) {
      const Tensor other = checks ? take(table, 0, ids) : table * 2;
      return std::pair(w - g, other);
    };
    const TensorType row = {f32, {500}};
    const Graph graph = value_of(capture(fn, row, row, TensorType{f32, {9}}, TensorType{i32, {3}}));
    const internal::Plan plan = internal::make_plan(
        graph,
        internal::plan_options_for(graph, {.device = cuda(), .donate = {{"arg0", "out.0"}}}));
    ASSERT_EQ(plan.steps.size(), 2) << to_string(plan);
    const auto halts = [](const internal::Step& step) {
      return std::get<internal::Kernel>(step.work).halts_on_error;
    };
    EXPECT_EQ(std::ranges::count_if(plan.steps, halts), 1);
    const auto dependencies =
        internal::find_dependencies(plan, std::vector(2, internal::kNoWorkspace));
    EXPECT_EQ(dependencies[1].size(), checks ? 1 : 0);
    EXPECT_TRUE(!checks || halts(plan.steps[1]));
  }
}

}  // namespace
}  // namespace plait::test
