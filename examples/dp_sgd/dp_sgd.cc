// DP-SGD: Poisson batches, a clipped gradient for each example, and Gaussian noise on their sum.
// Checks the clipping bound, the noise, the padding of batches, and that the model learns.
//
// The checks use seeded keys, and the training secret ones. It does not account for the privacy
// spent.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "plait/examples/support.h"
#include "plait/plait.h"

namespace {

using namespace plait;
using examples::check;
using Tensors = std::map<std::string, Tensor>;
using Arrays = std::map<std::string, Array>;
using Rows = std::vector<int64_t>;

constexpr int64_t kExamples = 4096;
constexpr int64_t kFeatures = 16;
constexpr int64_t kHidden = 64;
constexpr double kExpectedBatch = 64;
constexpr int64_t kCapacity = 72;  // about one batch in seven is larger
constexpr double kClipNorm = 0.5;
constexpr double kNoiseDeviation = 1.1 * kClipNorm;
constexpr int kSteps = 300;
constexpr double kFirstRate = 0.1;
constexpr Sgd kOptimizer = {.momentum = 0.9};

Tensor logits(const Tensors& params, const Tensor& x) {
  const Tensor hidden = tanh(linear(x, params.at("hidden.weight"), params.at("hidden.bias")));
  return linear(hidden, params.at("head.weight"));
}

Tensor loss(const Tensors& params, const Tensors& example) {
  return cross_entropy(logits(params, example.at("x")), example.at("label"));
}

Tensor total_norm(const Tensors& tree) {
  Tensor squares = zeros({});
  for (const Tensor& leaf : tree_leaves(tree)) squares += sum(square(leaf));
  return sqrt(squares);
}

// The sum of the clipped gradients. A batch has "rows" of the data, and a "mask" that is false for
// padding.
Tensors clipped_sum(const Tensors& params, const Tensors& data, const Tensors& batch) {
  const auto rows_of = [&](const Tensor& column) { return take(column, 0, batch.at("rows")); };
  const ClipOptions options = {.max_norm = kClipNorm, .weights = batch.at("mask")};
  return std::get<0>(clipped_grad(loss, options)(params, tree_map(rows_of, data)));
}

// The divisor is the expected batch size. The real one is private, and may be 0.
Tensors noisy_mean(const Tensors& total, const Tensors& noise) {
  return tree_map([](const Tensor& leaf) { return leaf / kExpectedBatch; },
                  add_secure_noise(total, noise.at("deviation"), noise.at("key")));
}

// The parameters, the optimiser's state, and the clipped sum of the batch's parts so far.
template <class Map>
using State = std::tuple<Map, Map, Map>;

// Dropping examples from an overfull batch would void the privacy analysis. So such a batch comes
// in parts, and only the "last" one adds the noise and moves the parameters.
State<Tensors> train_step(const State<Tensors>& state, const Tensors& data, const Tensors& batch,
                          const Tensor& rate, const Tensors& noise) {
  const auto& [params, momentum, pending] = state;
  const Tensors total = tree_map(std::plus(), pending, clipped_sum(params, data, batch));
  const auto [next_params, next_momentum] =
      kOptimizer.update(params, noisy_mean(total, noise), momentum, rate);
  const State<Tensors> finished = {next_params, next_momentum, tree_map(zeros_like, total)};
  const auto choose = [&](const Tensor& a, const Tensor& b) {
    return where(batch.at("last"), a, b);
  };
  return tree_map(choose, finished, State<Tensors>{params, momentum, total});
}

double number(absl::StatusOr<Array> scalar) {
  return check(check(std::move(scalar)).to_vector<double>())[0];
}

void require(bool holds, const char* complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

// Two classes, which a plane divides.
Tensors draw_data(const Tensor& key) {
  const Tensor x = random_normal(key, {kExamples, kFeatures});
  return {{"x", x}, {"label", cast(matmul(x, sin(iota(kFeatures, f32))) > 0.5, i64)}};
}

State<Tensors> draw_state(const Tensor& key) {
  const Tensor keys = random_split(key);
  const Tensors params = {
      {"hidden.weight", random_normal(select(keys, 0, 0), {kHidden, kFeatures}) / 4},
      {"hidden.bias", zeros({kHidden})},
      {"head.weight", random_normal(select(keys, 0, 1), {2, kHidden}) / 8}};
  return {params, kOptimizer.initial_state(params), tree_map(zeros_like, params)};
}

State<Arrays> initial_state() {
  static const auto draw = jit(draw_state);
  return check(draw(make_key(1)));
}

// Shapes are static, so each part is padded to `capacity`. An empty batch has one part too:
// skipping its step would reveal that it was empty.
std::vector<Arrays> padded_parts(const Rows& rows, int64_t capacity) {
  std::vector<Arrays> parts;
  for (int64_t first = 0; first == 0 || first < std::ssize(rows); first += capacity) {
    const int64_t count = std::min(capacity, std::ssize(rows) - first);
    Rows padded(capacity);
    std::vector<int> mask(capacity);
    std::copy_n(rows.begin() + first, count, padded.begin());
    std::fill_n(mask.begin(), count, 1);
    const double is_last = first + count == std::ssize(rows) ? 1 : 0;
    parts.push_back({{"rows", check(Array::from_values({i64, {capacity}}, padded))},
                     {"mask", check(Array::from_values({boolean, {capacity}}, mask))},
                     {"last", check(Array::from_values({boolean, {}}, {is_last}))}});
  }
  return parts;
}

Arrays noise_of(const Array& key, double deviation = kNoiseDeviation) {
  return {{"key", key}, {"deviation", check(Array::from_values({f64, {}}, {deviation}))}};
}

// The new state takes the old one's memory. No batch, rate or key causes another compilation.
State<Arrays> take_step(State<Arrays> state, const Arrays& data, const Rows& rows, double rate,
                        const Arrays& noise, int64_t capacity = kCapacity) {
  static const auto step = jit(train_step, {.donate = {{"arg0", "out"}}});
  for (const Arrays& part : padded_parts(rows, capacity)) {
    state = check(step(state, data, part, rate, noise));
  }
  return state;
}

double distance(const Arrays& from, const Arrays& to) {
  const auto between = [](const Tensors& a, const Tensors& b) {
    return total_norm(tree_map(std::minus(), a, b));
  };
  static const auto compiled = jit(between);
  return number(compiled(from, to));
}

// The parameters after a first step with this rate have moved by the sum itself. Without a seed it
// has no noise.
Arrays after_first_step(const Arrays& data, const Rows& rows,
                        std::optional<uint64_t> seed = std::nullopt, int64_t capacity = kCapacity) {
  const Arrays noise = noise_of(check(make_secure_key(seed)), seed ? kNoiseDeviation : 0);
  return std::get<0>(take_step(initial_state(), data, rows, kExpectedBatch, noise, capacity));
}

// One more example may move the step by at most the clipping norm.
void check_clipping(const Arrays& data) {
  const Arrays without = after_first_step(data, {0, 1, 2});
  double largest = 0;
  for (int64_t row = 3; row < 19; ++row) {
    largest = std::max(largest, distance(without, after_first_step(data, {0, 1, 2, row})));
  }
  std::printf("One example moves the sum by at most %.5f; the bound is %g\n", largest, kClipNorm);
  require(largest <= kClipNorm * 1.0001, "An example exceeds the clipping bound.");
  require(largest >= kClipNorm * 0.9999, "No gradient was clipped, so the check shows nothing.");
}

// Row 0 also pads the batches. If it spoilt the sum, that would reveal it.
void check_broken_example(const Arrays& data) {
  const auto with_a_nan = jit([](Tensors columns) {
    columns["x"] = where(unsqueeze(iota(kExamples), 1) == 0, std::nan(""), columns["x"]);
    return columns;
  });
  const Arrays broken = after_first_step(check(with_a_nan(data)), {0, 1, 2});
  require(distance(broken, after_first_step(data, {1, 2})) < kClipNorm / 1000,
          "An example whose gradient is NaN changed the step.");
}

// An empty batch moves the parameters by noise alone. Each key gives independent noise.
void check_noise(const Arrays& data) {
  const Arrays start = std::get<0>(initial_state());
  double count = 0;
  for (const auto& [name, leaf] : start) count += static_cast<double>(leaf.type().num_elements());
  const Arrays first = after_first_step(data, {}, 7);
  const double deviation = distance(start, first) / std::sqrt(count);
  const double between_keys = distance(first, after_first_step(data, {}, 8)) / std::sqrt(2 * count);
  std::printf("The noise's deviation is %.3f, and should be %g\n", deviation, kNoiseDeviation);
  const double allowed = 4 * kNoiseDeviation / std::sqrt(2 * count);  // four standard errors
  require(std::abs(deviation - kNoiseDeviation) < allowed, "The noise has the wrong scale.");
  require(std::abs(between_keys - kNoiseDeviation) < allowed, "Two keys' noise is related.");
}

void check_overfull_batch(const Arrays& data) {
  Rows rows(2 * kCapacity + 5);
  std::iota(rows.begin(), rows.end(), 100);
  const Arrays unpadded = after_first_step(data, rows, std::nullopt, std::ssize(rows));
  const double difference = distance(unpadded, after_first_step(data, rows));
  std::printf("A batch in three padded parts is %.1e away from the whole\n", difference);
  require(difference < kClipNorm / 1000, "Splitting or padding a batch changed the step.");
}

Tensor accuracy(const Tensors& params, const Tensors& data) {
  return mean(cast(argmax(logits(params, data.at("x")), 1) == data.at("label"), f32));
}

void check_learning(const Arrays& data) {
  State<Arrays> state = initial_state();
  for (int i = 0; i < kSteps; ++i) {
    const double rate = kFirstRate * (kSteps - i) / kSteps;
    const Array key = check(make_secure_key());
    const Rows rows = check(poisson_batch(kExamples, kExpectedBatch / kExamples, key));
    state = take_step(state, data, rows, rate, noise_of(key));
  }
  const Arrays held_out = check(jit(draw_data)(make_key(3)));
  const double correct = number(jit(accuracy)(std::get<0>(state), held_out));
  std::printf("Accuracy on new examples after %d steps: %.1f%%\n", kSteps, 100 * correct);
  require(correct > 0.9, "The accuracy should be above 90%.");
}

}  // namespace

int main() {
  try {
    const Arrays data = check(jit(draw_data)(make_key(0)));
    check_clipping(data);
    check_broken_example(data);
    check_noise(data);
    check_overfull_batch(data);
    check_learning(data);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
