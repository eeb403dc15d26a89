// `jit` with named axes.
#include <gtest/gtest.h>

#include <numeric>

#include "plait/plait.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using Batch = std::map<std::string, Tensor>;
using BatchOfArrays = std::map<std::string, Array>;

Dim rows() { return Dim("n", {.max = 9}); }

// Small whole numbers, so that sums are exact in any order.
Array counting(const Shape& shape) {
  const TensorType type = {f32, shape};
  std::vector<double> values(type.num_elements());
  std::iota(values.begin(), values.end(), -3);
  return make_array(type, values);
}

class SizedJit : public BackendTest {};
PLAIT_INSTANTIATE_ON_BACKENDS(SizedJit);

TEST_P(SizedJit, OneCaptureTrainsOnAllSizes) {
  const auto loss = [](const Tensor& w, const Batch& one) {
    return square(sum(w * one.at("x")) - one.at("y"));
  };
  const auto step = [&](const Tensor& w, const Batch& batch, const Tensor& rate) {
    const Tensor gradients = vmap(grad(loss), {.in_axes = {none, 0}})(w, batch);
    return w - rate * sum(gradients, 0) + gradients.dim(0);
  };
  int captures = 0;
  const auto sized = jit(
      [&](const Tensor& w, const Batch& batch, const Tensor& rate) {
        ++captures;
        return step(w, batch, rate);
      },
      {.device = device(), .donate = {{"arg0", "out"}}}, {{"arg1", {{0, rows()}}}});
  const auto fixed = jit(step, {.device = reference()});
  for (const int64_t n : {3, 0, 1, 9, 5, 3}) {
    const BatchOfArrays batch = {{"x", counting({n, 2})}, {"y", counting({n})}};
    const Array w = value_of(to_device(counting({2}), device()));
    EXPECT_TRUE(
        is_identical(value_of(sized(w, batch, 0.5)), value_of(fixed(counting({2}), batch, 0.5))));
    EXPECT_FALSE(w.to_vector<float>().ok());
  }
  EXPECT_EQ(captures, 1);
}

TEST_P(SizedJit, ErrorsNameTheSize) {
  const auto added = jit([](const Tensor& a, const Tensor& b) { return a + b; },
                         {.device = device()}, {{"arg0", {{0, rows()}}}, {"arg1", {{-1, rows()}}}});
  EXPECT_TRUE(fails_with(added(counting({10}), counting({10})).status(), {"'n' is 10", "0 to 9"}));
  EXPECT_TRUE(fails_with(added(counting({2}), counting({1})).status(), {"'n' is 2", "arg1"}));
  EXPECT_EQ(value_of(added(counting({2}), counting({4, 2}))).shape(), (Shape{4, 2}));
}

TEST(SizedJitPaths, TheLongerWinsAndOtherAxesCaptureAgain) {
  std::vector<std::string> seen;
  const auto first = jit(
      [&](int /*fixed*/, const Batch& batch) {
        seen.push_back(to_string(batch.at("x").type()) + to_string(batch.at("x2").type()));
        return batch.at("x");
      },
      {.device = cpu()}, {{"arg1", {{0, rows()}}}, {"arg1.x", {{0, Dim("m")}}}});
  for (const Shape& shape : {Shape{1, 2}, Shape{20, 2}, Shape{20, 3}}) {
    const BatchOfArrays batch = {{"x", counting(shape)}, {"x2", counting({4})}};
    EXPECT_TRUE(is_identical(value_of(first(7, batch)), counting(shape)));
  }
  EXPECT_EQ(seen, (std::vector<std::string>{"f32[m,2]f32[n]", "f32[m,3]f32[n]"}));
}

TEST(SizedJitPaths, MustFitTheArguments) {
  const auto status_with = [](const NamedAxes& axes) {
    return jit([](const Tensor& x) { return -x; }, {.device = cpu()}, axes)(counting({2})).status();
  };
  EXPECT_TRUE(fails_with(status_with({{"arg1", {{0, rows()}}}}), {"'arg1'", "no argument"}));
  EXPECT_TRUE(fails_with(status_with({{"arg0", {{1, rows()}}}}), {"no axis 1"}));
  EXPECT_TRUE(fails_with(status_with({{"arg0", {{0, rows()}, {-1, rows()}}}}), {"twice"}));
}

}  // namespace
}  // namespace plait::test
