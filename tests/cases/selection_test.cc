// The expected values are PyTorch's.
#include "plait/trace/ops/selection.h"

#include <limits>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Unary = std::function<Tensor(const Tensor&)>;
using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

class Selection : public BackendTest {
 protected:
  static Array apply(const Unary& fn, const Array& x) { return run(fn, x)[0]; }

  static absl::Status status_of_running(const Unary& fn, const Array& x) {
    const absl::StatusOr<Array> result = jit(fn, {.device = device()})(x);
    return result.ok() ? result->to_vector<double>().status() : result.status();
  }
};

TEST_P(Selection, EmbeddingReadsThePaddingRowAndKeepsItsType) {
  const Binary look_up = [](const Tensor& table, const Tensor& ids) {
    return embedding(table, ids, {.padding_id = 0});
  };
  const Array table = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(holds(run(autocast(look_up), table, make_array({u8, {2, 1}}, {2, 0}))[0],
                    {f32, {2, 1, 2}}, {5, 6, 1, 2}));
  EXPECT_TRUE(
      holds(run(autocast(look_up), table, make_array({i32, {}}, {1}))[0], {f32, {2}}, {3, 4}));
}

TEST_P(Selection, ThePaddingRowGetsNoGradient) {
  const Array table = random_array({f32, {4, 2}}, 1);
  std::vector<double> alternating(5000);
  for (size_t i = 1; i < alternating.size(); i += 2) alternating[i] = 1;
  for (const int64_t padding : {0, -4}) {
    const Binary loss = [&](const Tensor& weights, const Tensor& ids) {
      return sum(embedding(weights, ids, {.padding_id = padding}));
    };
    EXPECT_TRUE(holds(run(grad(loss), table, make_array({i64, {5000}}, alternating))[0],
                      {f32, {4, 2}}, {0, 0, 2500, 2500, 0, 0, 0, 0}));
    const Array ids = make_array({i64, {2, 3}}, {0, 1, 1, 2, 0, 0});
    EXPECT_TRUE(holds(run(vmap(grad(loss), {.in_axes = {none, 0}}), table, ids)[0],
                      {f32, {2, 4, 2}}, {0, 0, 2, 2, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0}));
  }
}

TEST_P(Selection, OneHot) {
  const Array indices = make_array({i32, {2}}, {2, 0});
  EXPECT_TRUE(holds(apply([](Tensor i) { return one_hot(i, 3); }, indices), {f32, {2, 3}},
                    {0, 0, 1, 1, 0, 0}));
  const Unary as_bools = [](Tensor i) { return one_hot(i, 3, boolean); };
  EXPECT_TRUE(holds(apply(vmap(as_bools), indices), {boolean, {2, 3}}, {0, 0, 1, 1, 0, 0}));
}

TEST_P(Selection, ABadIndexIsAnErrorOfTheRun) {
  for (const double bad : {-1, 3}) {
    const Array indices = make_array({i64, {2}}, {0, bad});
    EXPECT_TRUE(fails_here(status_of_running([](Tensor i) { return one_hot(i, 3); }, indices), {}));
    const Unary look_up = [](Tensor i) { return embedding(ones({3, 2}), i); };
    EXPECT_TRUE(fails_with(status_of_running(look_up, indices), {"selection_test.cc", "index"}));
  }
}

TEST_P(Selection, TheFirstExtremumOrNanWins) {
  const Unary largest = [](Tensor x) { return argmax(x, -1); };
  const Unary smallest = [](Tensor x) { return argmin(x); };
  for (const DType dtype : {f64, f32, bf16}) {
    const Array x = make_array({dtype, {3, 4}},
                               {1, 5, 5, 1, kInf, -kInf, kNan, kNan, -kInf, -kInf, -kInf, -kInf});
    EXPECT_TRUE(holds(apply(autocast(largest), x), {i64, {3}}, {1, 2, 0}));
    EXPECT_TRUE(holds(apply(vmap(smallest), x), {i64, {3}}, {0, 2, 0}));
    EXPECT_TRUE(holds(apply(smallest, x), {i64, {}}, {6}));
  }
  const Array flags = make_array({boolean, {2, 3}}, {0, 1, 1, 1, 1, 0});
  EXPECT_TRUE(holds(apply(largest, flags), {i64, {2}}, {1, 0}));
  EXPECT_TRUE(holds(apply([](Tensor x) { return argmin(x, 0, true); }, converted(flags, u8)),
                    {i64, {1, 3}}, {0, 0, 1}));
  EXPECT_TRUE(holds(apply(vmap(largest), floats({2}, {3, 4})), {i64, {2}}, {0, 0}));
}

TEST_P(Selection, GradPassesByArgmax) {
  const Unary largest = [](Tensor x) { return take(x, 0, argmax(x)); };
  EXPECT_TRUE(holds(apply(grad(largest), floats({3}, {1, 5, 5})), {f32, {3}}, {0, 1, 0}));
}

TEST_P(Selection, Triangles) {
  const Array x = floats({2, 3}, {1, 2, kNan, 4, 5, 6});
  const Unary lower = [](Tensor t) { return tril(t); };
  EXPECT_TRUE(holds(apply(autocast(lower), x), x.type(), {1, 0, 0, 4, 5, 0}));
  EXPECT_TRUE(holds(apply([](Tensor t) { return tril(t, 1); }, x), x.type(), {1, 2, 0, 4, 5, 6}));
  EXPECT_TRUE(holds(apply([](Tensor t) { return tril(t, -1); }, x), x.type(), {0, 0, 0, 4, 0, 0}));
  EXPECT_TRUE(holds(apply([](Tensor t) { return triu(t, 9); }, x), x.type(), {0, 0, 0, 0, 0, 0}));
  const Unary loss = [](Tensor t) { return sum(triu(t, 1)); };
  EXPECT_TRUE(holds(apply(grad(loss), x), x.type(), {0, 1, 1, 0, 0, 1}));
  const Array masks = filled_array({boolean, {2, 2, 2}}, 1);
  EXPECT_TRUE(holds(apply(vmap(lower), masks), masks.type(), {1, 0, 1, 1, 1, 0, 1, 1}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Selection);

TEST(BadSelection, NamesTheMistake) {
  const auto table = [] { return zeros({4, 2}); };
  const auto ids = [] { return zeros({3}, i64); };
  EXPECT_REJECTED(embedding(zeros({4}), ids()), "embedding:", "f32[4]", "[rows, width]");
  EXPECT_REJECTED(embedding(table(), zeros({3})), "embedding:", "f32[3]", "integers");
  EXPECT_REJECTED(embedding(table(), ids(), {.padding_id = 4}), "padding_id 4", "f32[4,2]");
  EXPECT_REJECTED(one_hot(table(), 3), "one_hot:", "f32[4,2]", "integers");
  EXPECT_REJECTED(one_hot(ids(), -1), "one_hot:", "-1 classes");
  EXPECT_REJECTED(argmax(table(), 2), "argmax:", "axis 2", "f32[4,2]");
  EXPECT_REJECTED(argmin(zeros({2, 0}), 1), "argmin:", "f32[2,0]", "empty");
  EXPECT_REJECTED(argmax(zeros({2, 0})), "argmax:", "f32[2,0]", "empty");
  EXPECT_REJECTED(triu(ids()), "triu:", "i64[3]", "two axes");
}

}  // namespace
}  // namespace plait::test
