// Strided convolutions of a few channels, which the planner gives more of them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "plait/exec/plan/ir/text.h"
#include "plait/exec/plan/plan.h"
#include "plait/plait.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;

struct Stem {
  TensorType image;
  Shape weight;
  ConvOptions options;
  const char* packed_weight;

  // Small integers make every sum exact.
  std::pair<Graph, Arrays> with_its_gradients() const {
    const auto integers = [&](const Shape& shape, uint64_t seed) {
      return converted(random_array({i32, shape}, seed, -1, 2), image.dtype);
    };
    const auto layer = [&](const Tensor& x, const Tensor& w) { return conv2d(x, w, options); };
    const auto loss = [&](const Tensor& x, const Tensor& w, const Tensor& g) {
      return sum(layer(x, w) * g);
    };
    const auto all = [&](const std::vector<Tensor>& t) {
      return std::vector{layer(t[0], t[1]), grad<1>(loss)(t[0], t[1], t[2])};
    };
    Arrays inputs = {integers(image.shape, 1), integers(weight, 2)};
    inputs.push_back(
        integers(value_of(capture(layer, inputs[0], inputs[1])).outputs()[0].type.shape, 3));
    return {value_of(capture(all, inputs)), inputs};
  }
};

TEST(FewChannels, ChangeNoBit) {
  internal::Target slow = internal::kH100;
  slow.memory_bytes = 1;
  for (const Stem& stem : std::vector<Stem>{
           {{bf16, {2, 3, 20, 17}}, {8, 3, 7, 7}, {.stride = 2, .padding = 3}, "* [8,64,4,1]"},
           {{f16, {1, 3, 18, 19}}, {5, 3, 4, 4}, {.stride = 4}, "* [5,64,1,1]"},
           {{f16, {3, 1, 14, 9}},
            {4, 1, 5, 2},
            {.stride = {3, 2}, .padding = {1, 2}},
            "* [4,32,2,1]"},
           {{bf16, {1, 7, 3, 3}}, {2, 7, 3, 3}, {.stride = 2}, "* [2,64,2,1]"}}) {
    const auto [graph, inputs] = stem.with_its_gradients();
    const internal::Plan plan = internal::make_plan(graph, {.target = slow});
    EXPECT_THAT(to_string(plan), HasSubstr(stem.packed_weight));
    EXPECT_TRUE(is_identical(simulate(plan, inputs), run_reference(graph, inputs)));
  }
}

TEST(FewChannels, ChangeNoBitOn_cuda) {
  require_device(cuda(0));
  if (IsSkipped() || HasFatalFailure()) return;
  const Stem stem = {
      {f16, {6, 3, 221, 210}}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}, "* [64,64,4,1]"};
  const auto [graph, inputs] = stem.with_its_gradients();
  EXPECT_THAT(to_string(internal::make_plan(graph, {.target = internal::kH100})),
              HasSubstr(stem.packed_weight));
  EXPECT_TRUE(is_identical(run_graph(graph, inputs, {.device = cuda(0)}),
                           run_graph(graph, inputs, {.device = cpu()})));
}

}  // namespace
}  // namespace plait::test
