// A batch in chunks gives what the whole batch does. 211 is a prime, so examples are left over.
#include <tuple>

#include "plait/tests/budget/helpers.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;
using testing::HasSubstr;
using testing::Not;

constexpr int64_t kBatch = 211;
constexpr int64_t kWidth = 16;

class Chunks : public BudgetTest {
 protected:
  const Arrays weights_ = square_weights(6, kWidth);
  const Array x_ = random_array({f32, {kBatch, 3, kWidth}}, 1);
};
PLAIT_INSTANTIATE_ON_PLANNERS(Chunks);

Tensor squared_loss(const Tensors& w, const Tensor& x) { return mean(square(tanh_layers(w, x))); }

TEST_P(Chunks, OfAPlainGradient) {
  expect_same_in_chunks(case_of(value_and_grad(squared_loss), weights_, x_));
}

TEST_P(Chunks, OfTheGradientOfASummedVmap) {
  const auto total = [](const Tensors& w, const Tensor& xs) {
    return sum(vmap(squared_loss, {.in_axes = {none, 0}})(w, xs));
  };
  expect_same_in_chunks(case_of(grad(total), weights_, x_));
}

TEST_P(Chunks, OfAClippedGradient) {
  const Case clipped = case_of(clipped_grad(squared_loss, {.max_norm = 0.1}), weights_, x_);
  CompileOptions options = with_share(0.2, clipped.graph, only_chunking());
  // A factored norm may be too large, by an amount that depends on how it is computed.
  options.disable.insert("per_sample_norms");
  expect_same_within_budget(clipped, options);
  options.disable.erase("per_sample_norms");
  EXPECT_THAT(report_of(clipped.graph, options), HasSubstr("per-sample sum"));
  expect_same_within_budget(clipped, options, {.computed_in = f16});
}

TEST_P(Chunks, AlongAnInnerAxisThatAReshapeHides) {
  const auto f = [](const Tensors& w, const Tensor& x) {
    const Tensor y = tanh_layers(w, reshape(x, {-1, kWidth}));
    return std::tuple(sum(y, 0), sum(y, 1));
  };
  const auto both = [&](const Tensors& w, const Tensor& x) {
    return std::tuple(f(w, x), grad(squared_loss)(w, reshape(x, {-1, kWidth})));
  };
  expect_same_in_chunks(case_of(both, weights_, random_array({f32, {3, kBatch, kWidth}}, 1)));
}

TEST_P(Chunks, DrawTheSameRandomNumbers) {
  const auto noisy = [](const Tensors& w, const Tensor& x, const Tensor& key) {
    const Tensor keys = random_split(key, 3);
    const auto loss = [&](const Tensors& own) {
      const Tensor h = dropout(tanh_layers(own, x), 0.3, select(keys, 0, 0));
      return squared_loss(own, h + random_normal(select(keys, 0, 1), x.shape()));
    };
    return grad(loss)(w)[0] + 0.01 * random_normal(select(keys, 0, 2), w[0].shape());
  };
  // An example takes 45 words, so most chunks start inside one of the generator's blocks.
  expect_same_in_chunks(
      case_of(noisy, square_weights(4, 15), random_array({f32, {kBatch, 3, 15}}, 1), make_key(7)));
}

TEST_P(Chunks, OfSamplesThatComeFromNoInput) {
  const auto estimate = [](const Tensors& w, const Tensor& key) {
    return squared_loss(w, random_uniform(key, {kBatch, 5, kWidth}));
  };
  expect_same_in_chunks(case_of(grad(estimate), weights_, make_key(3)));
}

TEST_P(Chunks, KeepTheirPlacesInTheBatch) {
  const auto ramped = [](const Tensors& w, const Tensor& x) {
    return squared_loss(w, x * reshape(iota(kBatch, f32) / kBatch, {kBatch, 1, 1}));
  };
  expect_same_in_chunks(case_of(grad(ramped), weights_, x_));
}

TEST_P(Chunks, DivideByTheCountOfTheWholeBatch) {
  const auto masked = [](const Tensors& w, const Tensor& x, const Tensor& labels) {
    const Tensor counts = cast(labels >= 3, f32);
    const Tensor losses = cross_entropy(tanh_layers(w, x), labels, {.reduction = Reduction::none});
    return sum(losses * counts) / sum(counts);
  };
  expect_same_in_chunks(case_of(value_and_grad(masked), weights_, x_,
                                random_array({i64, {kBatch, 3}}, 2, 0, kWidth)));
}

TEST_P(Chunks, OfALossThatIsNoSum) {
  const auto contrastive = [](const Tensors& w, const Tensor& x) {
    const Tensor z = mean(tanh_layers(w, x), 1);
    return mean(logsumexp(matmul(z, swap_axes(z, 0, 1)), 1));
  };
  expect_same_in_chunks(
      case_of(value_and_grad(contrastive), weights_, random_array({f32, {37, 40, kWidth}}, 1)));
}

TEST_P(Chunks, GiveExtremaAndCounts) {
  const auto f = [](const Tensors& w, const Tensor& x) {
    const Tensor y = tanh_layers(w, x);
    return std::tuple(amax(y, 0), amin(y), sum(cast(x > 0, i32), 0), grad(squared_loss)(w, x));
  };
  expect_same_in_chunks(case_of(f, weights_, x_));
}

TEST_P(Chunks, FindTheElementThatIsTheMaximum) {
  const auto worst = [](const Tensors& w, const Tensor& x) {
    return amax(sum(softmax(tanh_layers(w, x)) * x, 2));
  };
  const Case largest = case_of(value_and_grad(worst), weights_, x_);
  CompileOptions options = {.device = device()};
  options.memory_budget = least_budget(largest.graph, options);
  expect_same_within_budget(largest, options);
}

TEST_P(Chunks, OfAnEmbeddingThatIsTiedToTheHead) {
  const auto loss = [](const Tensors& w, const Tensor& tokens) {
    return cross_entropy(matmul(tanh_layers(w, take(w[0], 0, tokens)), w[0]), tokens);
  };
  expect_same_in_chunks(
      case_of(grad(loss), weights_, random_array({i64, {kBatch, 3}}, 2, 0, kWidth)));
}

TEST_P(Chunks, OfARecurrentLayer) {
  const auto loss = [](const Tensors& w, const Tensor& xs) {
    const auto step = [&](const Tensor& h, const Tensor& x) {
      const Tensor next = tanh(matmul(h, w[0]) + matmul(x, w[1]));
      return std::pair(next, next);
    };
    return mean(square(scan(step, zeros({kBatch, kWidth}), xs).second));
  };
  expect_same_in_chunks(case_of(value_and_grad(loss), square_weights(2, kWidth),
                                random_array({f32, {12, kBatch, kWidth}}, 1)));
}

TEST_P(Chunks, OfCheckpoints) {
  const auto loss = [](const Tensors& w, Tensor x) {
    for (int i = 0; i < 3; ++i) x = checkpoint(tanh_layers)(w, x);
    return mean(square(x));
  };
  expect_same_in_chunks(case_of(grad(loss), weights_, x_));
}

TEST_P(Chunks, OfTwoBatches) {
  const auto loss = [](const Tensors& w, const Tensor& inside, const Tensor& boundary) {
    return squared_loss(w, inside) + squared_loss(w, boundary);
  };
  const Case two = case_of(grad(loss), weights_, x_, random_array({f32, {600, kWidth}}, 2));
  expect_same_within_budget(two, with_share(0.2, two.graph, only_chunking()));
}

// In bf16, 256 + 1 is 256.
TEST_P(Chunks, AreAddedUpInF32) {
  const auto total = [](const Tensor& w, const Tensor& x) {
    return sum(matmul(relu(matmul(x, w)), w));
  };
  const Case ones = case_of(value_and_grad(total), filled_array({bf16, {kWidth, kWidth}}, 0.0625),
                            filled_array({bf16, {1024, kWidth}}, 1));
  CompileOptions options = only_chunking();
  options.memory_budget = least_budget(ones.graph, options);
  EXPECT_THAT(report_of(ones.graph, options), HasSubstr("with chunks of"));
  EXPECT_TRUE(is_identical(test::run_graph(ones.graph, ones.inputs, options),
                           run_graph(ones.graph, ones.inputs)));
}

TEST_P(Chunks, UnderAutocast) {
  expect_same_in_chunks(case_of(grad(autocast(squared_loss, bf16)), weights_, x_),
                        {.computed_in = bf16});
}

Tensor normalized_loss(const Tensors& weights, Tensor x) {
  for (const Tensor& w : weights) {
    const Tensor h = matmul(x, w);
    x = tanh((h - mean(h, 0)) / standard_deviation(h, 0));
  }
  return mean(square(x - 1));
}

TEST_P(Chunks, LeaveStatisticsOfTheBatchWhole) {
  const Case mixing =
      case_of(grad(normalized_loss), weights_, random_array({f32, {kBatch, kWidth}}, 1));
  CompileOptions options = {.device = device()};
  options.memory_budget = least_budget(mixing.graph, options);
  EXPECT_THAT(report_of(mixing.graph, options), Not(HasSubstr("chunks of")));
  expect_same_within_budget(mixing, options);
}

TEST_P(Chunks, StillReportABadIndex) {
  const auto loss = [](const Tensors& w, const Tensor& tokens) {
    return squared_loss(w, take(w[0], 0, tokens));
  };
  const Case bad = case_of(grad(loss), weights_, filled_array({i64, {kBatch, 3}}, kWidth));
  const Program program = value_of(compile(bad.graph, with_share(0.3, bad.graph, only_chunking())));
  absl::Status status = program.run(bad.inputs).status();
  status.Update(synchronize(device()));
  EXPECT_TRUE(fails_with(status, {"an index must be in [0, 16), but is 16"}));
}

}  // namespace
}  // namespace plait::test
