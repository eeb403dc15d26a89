// Initialisers, schedules, clipping by the norm, categorical draws and windows at a run's position.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;
using Numbers = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class TrainingHelpers : public BackendTest {
 protected:
  // Reads the result, since a GPU reports a run's error then.
  template <class Fn, class... Arguments>
  static absl::Status status_of(const Fn& fn, const Arguments&... arguments) {
    const absl::StatusOr<Array> result = jit(fn, {.device = device()})(arguments...);
    return result.ok() ? result->to_vector<double>().status() : result.status();
  }

  static Array position(double value) { return make_array({i32, {}}, {value}); }

  const Array table_ = make_array({f32, {2, 4}}, {0, 1, 2, 3, 4, 5, 6, 7});
  const Array patch_ = make_array({f32, {2, 2}}, {10, 11, 12, 13});
};

Tensor two_columns(const Tensor& x, const Tensor& at) { return dynamic_slice(x, -1, at, 2); }

Tensor patched(const Tensor& x, const Tensor& patch, const Tensor& at) {
  return dynamic_update_slice(x, 1, at, patch);
}

Tensor draw_class(const Tensor& key, const Tensor& logits) {
  return random_categorical(key, logits);
}

TEST_P(TrainingHelpers, InitialisersHavePyTorchsVariances) {
  const auto draw = [](const Tensor& key) {
    KeySequence keys(key);
    const Shape shape = {150, 50, 4};  // fan in 200, fan out 600
    return std::vector{xavier_uniform(keys.next(), shape), xavier_normal(keys.next(), shape),
                       kaiming_uniform(keys.next(), shape), kaiming_normal(keys.next(), shape)};
  };
  const Arrays weights = run(draw, make_key(1));
  for (int i = 0; i < 4; ++i) {
    const double deviation = i < 2 ? 0.05 : 0.1;
    const Numbers values = values_of(weights[i]);
    double mean = 0;
    double squares = 0;
    for (const double value : values) {
      mean += value / 30000;
      squares += value * value / 30000;
    }
    EXPECT_NEAR(mean / deviation, 0, 0.025) << i;
    EXPECT_NEAR(std::sqrt(squares) / deviation, 1, 0.02) << i;
    EXPECT_EQ(std::ranges::max(values) / deviation < 1.7321, i % 2 == 0) << i;
  }
  EXPECT_NE(values_of(weights[0])[0] * 2, values_of(weights[2])[0]);
  EXPECT_TRUE(
      fails_with(status_of([](const Tensor& key) { return xavier_normal(key, {3}); }, make_key(1)),
                 {"xavier_normal", "two or more"}));
}

TEST_P(TrainingHelpers, ClipsByTheNormOfTheWholeTree) {
  const auto clip = [](double bound) {
    return [bound](const std::vector<Tensor>& grads) { return clip_grad_norm(grads, bound); };
  };
  // The squares of the second overflow its type.
  const Arrays grads = {make_array({f32, {2}}, {300, -400}), make_array({f16, {}}, {1200})};
  const Arrays clipped = run(clip(13), grads);
  EXPECT_THAT(values_of(clipped[0]), Pointwise(DoubleNear(1e-5), Numbers{3, -4}));
  EXPECT_EQ(clipped[1].dtype(), f16);
  EXPECT_EQ(values_of(clipped[1]), Numbers{12});
  EXPECT_NEAR(values_of(clipped[2])[0], 1300, 1e-3);
  EXPECT_EQ(values_of(run(clip(2000), grads)[0]), (Numbers{300, -400}));
  EXPECT_EQ(values_of(run(clip(1), Arrays{filled_array({f32, {}}, 0)})[0]), Numbers{0});
}

TEST_P(TrainingHelpers, DrawsClassesByTheirProbabilities) {
  const auto shares = [](const Tensor& key, const Tensor& logits) {
    const Tensor rows = broadcast_to(unsqueeze(logits, 1), {4, 20000});
    return mean(one_hot(random_categorical(key, rows, 0), 4), 0);
  };
  const Array logits = make_array({f32, {4}}, {-kInfinity, 0, std::log(2), std::log(7)});
  const Numbers seen = values_of(run(shares, make_key(2), logits)[0]);
  EXPECT_EQ(seen[0], 0);
  EXPECT_THAT(seen, Pointwise(DoubleNear(0.012), Numbers{0, 0.1, 0.2, 0.7}));
  // Logits this large would round the noise away.
  EXPECT_THAT(values_of(run(shares, make_key(3), filled_array({f32, {4}}, 1e9))[0]),
              Pointwise(DoubleNear(0.012), Numbers(4, 0.25)));
}

TEST_P(TrainingHelpers, LogitsWithoutProbabilitiesFailTheRun) {
  for (const double logit : {-kInfinity, kInfinity, std::nan("")}) {
    EXPECT_TRUE(fails_with(status_of(draw_class, make_key(1), filled_array({f32, {3}}, logit)),
                           {"no probabilities"}));
  }
}

TEST_P(TrainingHelpers, ReadsAndWritesAWindow) {
  EXPECT_EQ(values_of(run(two_columns, table_, position(2))[0]), (Numbers{2, 3, 6, 7}));
  EXPECT_EQ(values_of(run(patched, table_, patch_, position(1))[0]),
            (Numbers{0, 10, 11, 3, 4, 12, 13, 7}));
  EXPECT_EQ(values_of(run(patched, table_, make_array({f32, {2, 1}}, {8, 9}), position(3))[0]),
            (Numbers{0, 1, 2, 8, 4, 5, 6, 9}));
  EXPECT_EQ(values_of(run(patched, table_, make_array({f32, {2, 0}}, {}), position(4))[0]),
            values_of(table_));
}

TEST_P(TrainingHelpers, AWindowOutOfRangeFailsTheRun) {
  for (const int64_t at : {int64_t{-1}, int64_t{3}, std::numeric_limits<int64_t>::max()}) {
    EXPECT_TRUE(fails_with(status_of(two_columns, table_, at), {"out of range"}));
    EXPECT_TRUE(fails_with(status_of(patched, table_, patch_, at), {"out of range"}));
  }
  EXPECT_TRUE(fails_with(status_of(two_columns, table_, 0.5), {"integer scalar"}));
  EXPECT_TRUE(fails_with(status_of(patched, patch_, table_, 0), {"does not fit"}));
  EXPECT_TRUE(fails_with(status_of(patched, table_, position(0), 0), {"the update is i32[]"}));
}

TEST_P(TrainingHelpers, WindowsHaveGradientsAndBatches) {
  const auto weighed = [](const Tensor& x, const Tensor& patch, const Tensor& at) {
    return sum(patched(x, patch, at) * (iota(4, f32) + 1));
  };
  const Arrays grads = run(grad<0, 1>(weighed), table_, patch_, position(1));
  EXPECT_EQ(values_of(grads[0]), (Numbers{1, 0, 0, 4, 1, 0, 0, 4}));
  EXPECT_EQ(values_of(grads[1]), (Numbers{2, 3, 2, 3}));
  EXPECT_EQ(values_of(run(vmap(two_columns), table_, make_array({i64, {2}}, {2, 0}))[0]),
            (Numbers{2, 3, 4, 5}));
}

TEST_P(TrainingHelpers, ADonatedCacheGivesCausalAttention) {
  const auto decode = [](const Tensor& cache, const Tensor& x, const Tensor& at) {
    const Tensor row = dynamic_slice(x, 0, at, 1);
    const Tensor seen = dynamic_update_slice(cache, 0, at, row);
    return std::pair(seen, attention(row, seen, seen, {.mask = iota(5) <= at}));
  };
  const auto step = jit(decode, {.device = device(), .donate = {{"arg0", "out.0"}}});
  const Array x = random_array({f32, {5, 8}}, 1);
  Array cache = filled_array(x.type(), 0);
  Numbers rows;
  for (int at = 0; at < 5; ++at) {
    Array row;
    std::tie(cache, row) = value_of(step(cache, x, at));
    for (const double value : values_of(row)) rows.push_back(value);
  }
  const auto whole = [](const Tensor& all) { return attention(all, all, all, {.causal = true}); };
  EXPECT_THAT(rows, Pointwise(DoubleNear(1e-5), values_of(run_on(reference(), whole, x)[0])));
}

TEST_P(TrainingHelpers, WindowsTakeNamedSizes) {
  const auto step =
      jit(patched, {.device = device()},
          {{"arg0", {{1, Dim("n", {.max = 8})}}}, {"arg1", {{1, Dim("t", {.max = 8})}}}});
  const Array shorter = make_array({f32, {2, 3}}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(values_of(value_of(step(table_, table_, 0))), values_of(table_));
  EXPECT_EQ(values_of(value_of(step(table_, shorter, 1))), (Numbers{0, 0, 1, 2, 4, 3, 4, 5}));
  EXPECT_EQ(values_of(value_of(step(shorter, patch_, 1))), (Numbers{0, 10, 11, 3, 12, 13}));
  const absl::StatusOr<Array> beyond = step(shorter, patch_, 2);
  EXPECT_FALSE(beyond.ok() && beyond->to_vector<double>().ok());
}

PLAIT_INSTANTIATE_ON_BACKENDS(TrainingHelpers);

TEST(Schedules, WarmUpFallAndStay) {
  Numbers linear_rates;
  Numbers cosine_rates;
  for (const int64_t step : {0, 2, 10, 20, 25, 40, 99}) {
    linear_rates.push_back(LinearSchedule{5, 10, 40, 2}(step));
    cosine_rates.push_back(CosineSchedule{5, 10, 40, 1}(step));
  }
  EXPECT_THAT(linear_rates, Pointwise(DoubleNear(1e-12), Numbers{0, 1, 5, 4, 3.5, 2, 2}));
  EXPECT_THAT(cosine_rates, Pointwise(DoubleNear(1e-12), Numbers{0, 1, 5, 4, 3, 1, 1}));
  EXPECT_EQ((CosineSchedule{.peak = 3, .total_steps = 5}(0)), 3);
}

}  // namespace
}  // namespace plait::test
