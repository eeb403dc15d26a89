// The ways in which a planned loop moves its values. tests/subgraphs has what loops mean.
#include <gtest/gtest.h>

#include <tuple>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

class PlannedControl : public BackendTest {
 protected:
  // Three runs, since a CUDA graph is captured on the second.
  template <class Fn, class... Inputs>
  static void expect_as_reference(const Fn& fn, const Inputs&... inputs) {
    const Graph graph = value_of(capture(fn, inputs...));
    const Arrays expected = run_reference(graph, {inputs...});
    const Program program = value_of(compile(graph, {.device = device()}));
    for (int run = 0; run < 3; ++run) {
      EXPECT_TRUE(is_close(value_of(program.run({inputs...})), expected));
    }
  }
};
INSTANTIATE_TEST_SUITE_P(On, PlannedControl, ::testing::Values(cpu(), cuda(0)), backend_test_name);

// An element of 64 floats is aligned within its sequence, and one of 3 is copied.
TEST_P(PlannedControl, CarriesAlternateForAnyLengthAndElementSize) {
  for (const auto& [length, width, reverse] :
       {std::tuple{0, 3, false}, {1, 3, true}, {2, 64, false}, {5, 3, false}, {5, 64, true}}) {
    const auto fn = [&, backwards = reverse](const Tensor& a, const Tensor& xs, const Tensor& w) {
      const auto step = [&](const std::pair<Tensor, Tensor>& carry, const Tensor& x) {
        return std::pair(std::pair(carry.second, tanh(matmul(carry.first, w) + x)),
                         std::pair(carry.first, x));
      };
      return scan(step, std::pair(a, -a), xs, {.reverse = backwards});
    };
    expect_as_reference(fn, random_array({f32, {width}}, 1),
                        random_array({f32, {length, width}}, 2),
                        random_array({f32, {width, width}}, 3, -0.2, 0.2));
  }
}

TEST_P(PlannedControl, LoopsAndBranchesNest) {
  const auto fn = [](const Tensor& limit, const Tensor& xs) {
    using Carry = std::pair<Tensor, Tensor>;
    const auto add_or_halve = [](const Tensor& total, const Tensor& x) {
      const Tensor next = cond(sum(x) > 0, [&] { return total + x; }, [&] { return total / 2; });
      return std::pair(next, std::tuple());
    };
    return while_loop(
        [&](const Carry& c) { return c.first < limit; },
        [&](const Carry& c) { return Carry(c.first + 1, scan(add_or_halve, c.second, xs).first); },
        Carry(zeros({}, i32), ones({4})));
  };
  for (const double rounds : {0, 1, 2, 3}) {
    expect_as_reference(fn, make_array({i32, {}}, {rounds}), random_array({f32, {6, 4}}, 1));
  }
}

TEST_P(PlannedControl, ABadIndexInsideALoopIsReported) {
  const auto fn = [](const Tensor& table, const Tensor& ids) {
    const auto step = [&](const Tensor& total, const Tensor& id) {
      return std::pair(total + take(table, 0, id), std::tuple());
    };
    return scan(step, zeros({}), ids).first;
  };
  const absl::StatusOr<Array> total =
      jit(fn, {.device = device()})(filled_array({f32, {3}}, 1), make_array({i64, {2}}, {1, 7}));
  EXPECT_TRUE(fails_with(total.ok() ? total->to_vector<float>().status() : total.status(),
                         {"control_test.cc", "[0, 3), but is 7"}));
}

}  // namespace
}  // namespace plait::test
