#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "plait/examples/gpt2/comparison.h"
#include "plait/examples/gpt2/model.h"
#include "plait/examples/gpt2/record.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/status.h"

namespace gpt2 {
namespace {

using namespace plait;
using test::require_ok;
using test::value_of;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr const char* kTinyRecord = "examples/gpt2/tiny.txt";

Array with_last_element_moved(const Array& array, double distance) {
  std::vector<double> values = value_of(array.to_vector<double>());
  values.back() += distance;
  return value_of(Array::from_values(array.type(), values));
}

class Gpt2 : public test::BackendTest {
 protected:
  static void expect_match(const Record& record, const Arrays& weights, const auto& tolerances) {
    check_weights(record, weights);
    for (const Tolerance& tolerance : tolerances) {
      const Comparison comparison = compare(record, weights, tolerance, device());
      EXPECT_TRUE(comparison.passed) << comparison.description;
    }
  }
};

TEST_P(Gpt2, TinyModelMatchesPyTorch) {
  const Record record = read_record(kTinyRecord);
  expect_match(record, generate_weights(record), kTinyTolerances);
}
PLAIT_INSTANTIATE_ON_BACKENDS(Gpt2);

class PretrainedGpt2 : public Gpt2 {};

TEST_P(PretrainedGpt2, MatchesPyTorch) {
  const char* path = std::getenv("PLAIT_GPT2_WEIGHTS");
  if (path == nullptr || *path == '\0') {
    GTEST_SKIP() << "no GPT-2 weights: export PLAIT_GPT2_WEIGHTS=$(examples/gpt2/fetch_weights)";
  }
  expect_match(read_record("examples/gpt2/pretrained.txt"), load_weights(path),
               kPretrainedTolerances);
}
// The reference is too slow for this size.
INSTANTIATE_TEST_SUITE_P(On, PretrainedGpt2, ::testing::Values(cpu(), cuda()),
                         test::backend_test_name);

TEST(Gpt2Record, NoticesOneWrongElementInAnyGradient) {
  const Record record = read_record(kTinyRecord);
  const Arrays right = value_of(jit(grad(loss))(generate_weights(record), record.tokens));
  Arrays wrong;
  for (const auto& [name, gradient] : right) {
    wrong[name] = with_last_element_moved(gradient, 1e-3 * record.tensors.at(name).gradient.norm);
  }
  const auto errors = gradient_errors(record, wrong);
  ASSERT_EQ(errors.size(), right.size());
  for (const auto& [name, error] : errors) EXPECT_NEAR(error, 1e-3, 1e-5) << name;

  using Limits = std::numeric_limits<double>;
  wrong["ln_f.bias"] = with_last_element_moved(right.at("ln_f.bias"), Limits::quiet_NaN());
  EXPECT_EQ(gradient_errors(record, wrong).at("ln_f.bias"), Limits::infinity());
}

TEST(Gpt2Record, RefusesOtherWeights) {
  const Record record = read_record(kTinyRecord);
  Arrays weights = generate_weights(record);
  weights["ln_f.bias"] = with_last_element_moved(weights.at("ln_f.bias"), 0.01);
  EXPECT_THAT([&] { check_weights(record, weights); },
              ThrowsMessage<std::runtime_error>(HasSubstr("ln_f.bias has other values")));
}

TEST(Gpt2Weights, LoadWithoutTheirPrefixAndMasks) {
  const Record record = read_record(kTinyRecord);
  Arrays stored = {{"transformer.h.0.attn.bias", value_of(Array::zeros({f32, {1, 1, 4, 4}}))}};
  for (const auto& [name, array] : generate_weights(record)) stored["transformer." + name] = array;
  const std::string path = ::testing::TempDir() + "/gpt2.safetensors";
  require_ok(save_arrays(stored, path));
  EXPECT_NO_THROW(check_weights(record, load_weights(path)));
}

}  // namespace
}  // namespace gpt2
