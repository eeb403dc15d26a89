// Small versions of real models, written with the public API alone.
#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Loss = std::function<Tensor(const Tensors& weights, const Tensor& tokens)>;
using ManyToMany = std::function<Tensors(const Tensors&)>;

constexpr int64_t kVocabulary = 11;
constexpr int64_t kWidth = 32;
constexpr int64_t kHeadWidth = 8;
constexpr int64_t kTokens = 6;
constexpr int64_t kBatch = 3;

// [tokens, heads * width] to [heads, tokens, width].
Tensor by_head(const Tensor& x) { return swap_axes(reshape(x, {x.size(0), -1, kHeadWidth}), 0, 1); }

Tensor with_rotary_positions(const Tensor& x) {
  const Tensor frequencies = pow(10000, iota(kHeadWidth / 2, f32) * (-2.0 / kHeadWidth));
  const Tensor angles = tile(outer(iota(x.size(-2), f32), frequencies), {2});
  const Tensors halves = chunk(x, 2, -1);
  return x * cos(angles) + concat({-halves[1], halves[0]}, -1) * sin(angles);
}

// Four heads in two groups, and an output head that is tied to the embedding.
const std::vector<Shape> kDecoderShapes = {{kVocabulary, kWidth}, {kWidth}, {2 * kWidth, kWidth},
                                           {kWidth, kWidth},      {kWidth}, {48, kWidth},
                                           {kWidth, 24}};

Tensor decoder_loss(const Tensors& w, const Tensor& tokens) {
  Tensor x = embedding(w[0], slice(tokens, 0, 0, -1));
  const Tensors qkv = split(linear(rms_norm(x, w[1]), w[2]), {kWidth, kWidth / 2, kWidth / 2}, -1);
  const Tensor q = with_rotary_positions(by_head(qkv[0]));
  const Tensor k = with_rotary_positions(by_head(qkv[1]));
  const Tensor heads = attention(q, k, by_head(qkv[2]), {.causal = true});
  x += linear(flatten(swap_axes(heads, 0, 1), 1), w[3]);
  const Tensors gate_and_up = chunk(linear(rms_norm(x, w[4]), w[5]), 2, -1);
  x += linear(silu(gate_and_up[0]) * gate_and_up[1], w[6]);
  return cross_entropy(linear(rms_norm(x), w[0]), slice(tokens, 0, 1));
}

const std::vector<Shape> kLstmShapes = {
    {kVocabulary, kWidth}, {4 * kWidth, 2 * kWidth}, {4 * kWidth}, {kVocabulary, kWidth}};

Tensor lstm_loss(const Tensors& w, const Tensor& tokens) {
  const Tensor inputs = embedding(w[0], tokens);
  Tensor hidden = zeros({kWidth});
  Tensor cell = zeros({kWidth});
  Tensors outputs;
  for (int64_t t = 0; t + 1 < tokens.size(0); ++t) {
    const Tensors gates = chunk(linear(concat({select(inputs, 0, t), hidden}), w[1], w[2]), 4);
    cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * tanh(gates[2]);
    hidden = sigmoid(gates[3]) * tanh(cell);
    outputs.push_back(hidden);
  }
  return cross_entropy(linear(stack(outputs), w[3]), slice(tokens, 0, 1));
}

class Models : public BackendAndNumericsTest {
 protected:
  static void expect_per_sample_gradients(const Loss& loss, const std::vector<Shape>& shapes) {
    Arrays weights;
    for (const Shape& shape : shapes) {
      weights.push_back(random_array({f32, shape}, weights.size(), -0.3, 0.3));
    }
    const auto tokens = [] {
      return constant(random_array({i32, {kBatch, kTokens}}, 99, 0, kVocabulary));
    };
    const auto looped = [&](const Loss& fn) {
      const ManyToMany program = [&](const Tensors& w) {
        std::vector<Tensors> rows(w.size());
        for (int64_t sample = 0; sample < kBatch; ++sample) {
          const Tensors gradients = grad(fn)(w, select(tokens(), 0, sample));
          for (size_t i = 0; i < w.size(); ++i) rows[i].push_back(gradients[i]);
        }
        Tensors stacked;
        for (const Tensors& gradients : rows) stacked.push_back(stack(gradients));
        return stacked;
      };
      return run_on(reference(), program, weights);
    };
    const Arrays in_full_precision = looped(loss);
    for (const DType half : {f16, bf16}) {
      const Loss mixed = autocast(loss, half);
      const ManyToMany mapped = [&](const Tensors& w) {
        return vmap(grad(mixed), {.in_axes = {none, 0}})(w, tokens());
      };
      const Graph graph = saved_and_loaded(value_of(capture(mapped, weights)));
      for (const DType dtype : result_dtypes(graph, Op::dot_general)) EXPECT_EQ(dtype, half);
      const Arrays gradients = run_graph(graph, weights, options());
      EXPECT_TRUE(is_close(gradients, looped(mixed), {.computed_in = half}));
      EXPECT_TRUE(is_close(gradients, in_full_precision, {.computed_in = half}));
    }
  }
};

TEST_P(Models, ADecoderBlockHasThePerSampleGradientsOfALoop) {
  expect_per_sample_gradients(decoder_loss, kDecoderShapes);
}

TEST_P(Models, AnUnrolledLstmHasThePerSampleGradientsOfALoop) {
  expect_per_sample_gradients(lstm_loss, kLstmShapes);
}

PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(Models);

}  // namespace
}  // namespace plait::test
