#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/trace/secure_noise_op.h"

namespace plait::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Array key_of(uint64_t seed) { return value_of(make_secure_key(seed)); }

// Sections 2.3.2 and A.1.
TEST(ChaCha20, GivesTheBlocksOfRfc8439) {
  const internal::SecureKey key = {0x03020100, 0x07060504, 0x0b0a0908, 0x0f0e0d0c,
                                   0x13121110, 0x17161514, 0x1b1a1918, 0x1f1e1d1c};
  EXPECT_THAT(internal::chacha20_block(key, 0x0900000000000001, 0x4a000000),
              ElementsAre(0xe4e7f110, 0x15593bd1, 0x1fdd0f50, 0xc47120a3, 0xc7f4d1c7, 0x0368c033,
                          0x9aaa2204, 0x4e6cd4c3, 0x466482d2, 0x09aa9f07, 0x05d7c214, 0xa2028bd9,
                          0xd19c12b5, 0xb94e16de, 0xe883d0cb, 0x4e3c50a2));
  EXPECT_THAT(internal::chacha20_block({}, 1, 0),
              ElementsAre(0xbee7079f, 0x7a385155, 0x7c97ba98, 0x0d082d73, 0xa0290fcb, 0x6965e348,
                          0x3e53c612, 0xed7aee32, 0x7621b729, 0x434ee69c, 0xb03371d5, 0xd539d874,
                          0x281fed31, 0x45fb0a51, 0x1f0ae1ac, 0x6f4d794b));
}

class SecureNoise : public BackendTest {
 protected:
  static absl::StatusOr<Arrays> noisy(const Arrays& leaves, double deviation, const Array& key) {
    const auto add = [](const std::vector<Tensor>& tree, const Tensor& scale,
                        const Tensor& secret) { return add_secure_noise(tree, scale, secret); };
    const auto results =
        jit(add, {.device = device()})(leaves, make_array({f64, {}}, {deviation}), key);
    // On CUDA a run's error comes with its values.
    const absl::Status status =
        results.ok() ? results->at(0).to_vector<double>().status() : results.status();
    return status.ok() ? results : status;
  }
};

PLAIT_INSTANTIATE_ON_BACKENDS(SecureNoise);

TEST_P(SecureNoise, NoTwoElementsShareTheirBits) {
  const Arrays leaves = {random_array({f32, {3, 7}}, 1), filled_array({f32, {0}}, 0),
                         random_array({f64, {2053}}, 2), random_array({bf16, {}}, 3)};
  const Arrays results = value_of(noisy(leaves, 3, key_of(9)));
  EXPECT_EQ(results[3].type().dtype, f32);
  std::array<size_t, 2> drawn = {};  // by stream
  for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    const std::vector<double> x = values_of(leaves[leaf]);
    const std::vector<double> actual = values_of(results[leaf]);
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t stream = leaves[leaf].type().dtype == f64 ? 1 : 0;
      const size_t n = drawn.at(stream)++;
      const auto words = internal::chacha20_block({9}, n / 8, stream);
      const auto fraction = [&](size_t at) {
        return words[at + 1] * 0x1p-32 + words[at] * 0x1p-64;
      };
      const double angle = 2 * std::numbers::pi * fraction(n % 8 / 2 * 4 + 2);
      const double normal = std::sqrt(-2 * std::log(fraction(n % 8 / 2 * 4))) *
                            (n % 2 == 0 ? std::cos(angle) : std::sin(angle));
      ASSERT_EQ(actual[i], std::round((x[i] + 3 * normal) * 512) / 512) << leaf << " " << i;
    }
  }
}

TEST_P(SecureNoise, HasTheMomentsOfANormal) {
  const std::vector<double> noise =
      values_of(value_of(noisy({filled_array({f32, {200003}}, 0)}, 1e-3, key_of(1)))[0]);
  const auto moment = [&](int order) {
    double total = 0;
    for (const double value : noise) total += std::pow(value / 1e-3, order);
    return total / static_cast<double>(noise.size());
  };
  EXPECT_NEAR(moment(1), 0, 0.01);
  EXPECT_NEAR(moment(2), 1, 0.015);
  EXPECT_NEAR(moment(4), 3, 0.1);
}

TEST_P(SecureNoise, ADeviationOfZeroAddsNothingAndABadOneIsAnError) {
  const Array x = random_array({f32, {11}}, 1);
  EXPECT_EQ(values_of(value_of(noisy({x}, 0, key_of(1)))[0]), values_of(x));
  for (const double deviation : {-1.0, std::nan(""), HUGE_VAL}) {
    EXPECT_THAT(noisy({x}, deviation, key_of(1)).status().ToString(),
                HasSubstr("the deviation must be"));
  }
  EXPECT_THAT(noisy({x}, 1, make_key(1)).status().ToString(), HasSubstr("make_secure_key"));
}

TEST_P(SecureNoise, AutocastLeavesItAlone) {
  const Arrays inputs = {random_array({f32, {50}}, 1), key_of(2)};
  const auto add = [](const Tensor& x, const Tensor& key) { return add_secure_noise(x, 0.1, key); };
  const Graph graph =
      value_of(autocast(value_of(capture(add, inputs[0], inputs[1])), {.dtype = bf16}));
  EXPECT_EQ(values_of(test::run_graph(graph, inputs, {.device = device()})[0]),
            values_of(value_of(noisy({inputs[0]}, 0.1, inputs[1]))[0]));
}

TEST(SecureKeys, AreNewEachTimeAndServeOneCall) {
  EXPECT_NE(values_of(value_of(make_secure_key())), values_of(value_of(make_secure_key())));
  const auto twice = [](const Tensor& x, const Tensor& key) {
    const Tensor first = add_secure_noise(x, 1, key);
    return first - add_secure_noise(2 * x, 1, key);
  };
  EXPECT_THAT(capture(twice, TensorType{f32, {3}}, key_of(0)).status().ToString(),
              HasSubstr("the key was used already"));
}

TEST(PoissonBatch, TakesEachExampleByItself) {
  std::vector<int> counts(8);  // of each subset of three examples
  for (int seed = 0; seed < 20000; ++seed) {
    int subset = 0;
    for (const int64_t row : value_of(poisson_batch(3, 0.25, key_of(seed)))) subset += 1 << row;
    ++counts.at(subset);
  }
  for (unsigned subset = 0; subset < 8; ++subset) {
    const double expected = 20000 * std::pow(0.75, 3) / std::pow(3, std::popcount(subset));
    EXPECT_NEAR(counts[subset], expected, 4 * std::sqrt(expected)) << subset;
  }
}

TEST(PoissonBatch, Limits) {
  EXPECT_THAT(value_of(poisson_batch(3, 1, key_of(0))), ElementsAre(0, 1, 2));
  EXPECT_THAT(value_of(poisson_batch(3, 0, key_of(0))), IsEmpty());
  EXPECT_THAT(value_of(poisson_batch(0, 0.5, key_of(0))), IsEmpty());
  EXPECT_NEAR(
      static_cast<double>(value_of(poisson_batch(int64_t{1} << 40, 0x1p-30, key_of(0))).size()),
      1024, 130);
  EXPECT_THAT(poisson_batch(3, 1.5, key_of(0)).status().ToString(), HasSubstr("the rate"));
  EXPECT_THAT(poisson_batch(-1, 0.5, key_of(0)).status().ToString(), HasSubstr("examples"));
}

}  // namespace
}  // namespace plait::test
