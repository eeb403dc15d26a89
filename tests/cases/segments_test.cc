// What the samples of scans, searches, segments, grids and CTC leave out: edges and bad input.
#include <limits>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Segments : public BackendAndNumericsTest {};
PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(Segments);

Tensor integers(const std::vector<double>& values) {
  return constant(make_array({i64, {std::ssize(values)}}, values));
}

TEST_P(Segments, AnElementThatIsLeftOutTakesNoShareOfATie) {
  const auto largest = [](const Tensor& updates) {
    return sum(scatter_reduce(zeros({2}), 0, integers({0, 1, 1}), updates, Combiner::max,
                              {.include_self = false}));
  };
  EXPECT_EQ(values_of(run(grad(largest), floats({3}, {0, 2, 2}))[0]), (std::vector{1.0, 0.5, 0.5}));
}

TEST_P(Segments, ATargetThatCannotBeAlignedHasAnInfiniteLoss) {
  const auto losses = [](const Tensor& scores) {
    return ctc_loss(scores, ones({2, 2}, i64), integers({2, 3}), integers({2, 2}));
  };
  EXPECT_EQ(values_of(run(losses, filled_array({f32, {3, 2, 2}}, -1))[0]),
            (std::vector{kInfinity, 3.0}));
}

TEST(SegmentArguments, AreChecked) {
  EXPECT_REJECTED(searchsorted(zeros({2, 3}), zeros({4, 3})), "searchsorted:", "a row for each");
  EXPECT_REJECTED(cummax(zeros({2}), 1).values, "cummax:", "axis");
  EXPECT_REJECTED(scatter_reduce(zeros({2}), 0, zeros({3}), zeros({3}), Combiner::max),
                  "scatter_reduce:", "must be integers");
  EXPECT_REJECTED(scatter_reduce(zeros({2}), 0, zeros({3}, i64), zeros({4}), Combiner::max),
                  "scatter_reduce:", "f32[4]");
  EXPECT_REJECTED(
      embedding_bag(zeros({2, 2}), integers({0}), integers({0}), {.weights = ones({1})}),
      "embedding_bag:", "combiner sum");
  EXPECT_REJECTED(grid_sample(zeros({1, 1, 2, 2}), zeros({1, 4, 3})), "grid_sample:", "f32[1,4,3]");
  EXPECT_REJECTED(
      ctc_loss(zeros({3, 1, 2}), ones({1, 1}, i64), integers({3}), integers({1}), {.blank = 2}),
      "ctc_loss:", "blank 2");
}

}  // namespace
}  // namespace plait::test
