#include "plait/exec/cuda/libraries/cudnn/test_vectors.h"

#include <bit>
#include <cmath>
#include <optional>
#include <random>
#include <span>

namespace plait::internal::cuda {
namespace {

// A second rounding changes about one element in four, or more.
constexpr int kAnswers = 48;

// Distinct primes, so that products do not repeat along a reduction and sums stay small.
constexpr std::array<int64_t, 3> kPeriods = {16381, 16369, 16363};

int64_t count(const Shape& shape) { return TensorType{f32, shape}.num_elements(); }
int64_t positions(const Shape& shape) { return count(shape) / (shape[0] * shape[1]); }

// Multiples of 1 / steps in [-1, 1], in pairs that cancel.
std::vector<double> make_pattern(int64_t period, int steps, std::mt19937_64& random) {
  std::vector<double> pattern(period);
  for (int64_t i = 0; i < period / 2; ++i) {
    pattern[i] = static_cast<double>(random() % (2 * steps + 1)) / steps - 1;
    pattern[period - 1 - i] = -pattern[i];
  }
  return pattern;
}

// Walks evenly spaced elements of a tensor, without a division at each step.
class Walk {
 public:
  Walk(const std::vector<double>& pattern, int64_t start, int64_t step)
      : pattern_(pattern), at_(start % pattern.size()), step_(step % pattern.size()) {}

  double next() {
    const double value = pattern_[at_];
    at_ += step_;
    at_ -= at_ >= pattern_.size() ? pattern_.size() : 0;
    return value;
  }

 private:
  std::span<const double> pattern_;
  size_t at_;
  size_t step_;
};

double dot(Walk a, Walk b, int64_t length) {
  double sum = 0;
  for (int64_t i = 0; i < length; ++i) sum += a.next() * b.next();
  return sum;
}

// The input position that an output position reads through a tap of the window, unless it is
// padding.
std::optional<int64_t> source_of(const Convolution& c, int64_t target, int64_t tap) {
  int64_t source = 0;
  int64_t step = 1;
  for (size_t i = c.stride.size(); i-- > 0;) {
    const int64_t at = target % c.output[i + 2] * c.stride[i] +
                       tap % c.weight[i + 2] * c.dilation[i] - c.padding[i];
    if (at < 0 || at >= c.input[i + 2]) return std::nullopt;
    source += at * step;
    step *= c.input[i + 2];
    target /= c.output[i + 2];
    tap /= c.weight[i + 2];
  }
  return source;
}

// The inverse: the output position, if any, that reads an input position through a tap.
std::optional<int64_t> target_of(const Convolution& c, int64_t source, int64_t tap) {
  int64_t target = 0;
  int64_t step = 1;
  for (size_t i = c.stride.size(); i-- > 0;) {
    const int64_t at =
        source % c.input[i + 2] + c.padding[i] - tap % c.weight[i + 2] * c.dilation[i];
    if (at < 0 || at % c.stride[i] != 0 || at / c.stride[i] >= c.output[i + 2]) return std::nullopt;
    target += at / c.stride[i] * step;
    step *= c.output[i + 2];
    source /= c.input[i + 2];
    tap /= c.weight[i + 2];
  }
  return target;
}

// Computes single elements of each tensor from the other two.
class Solver {
 public:
  Solver(const Convolution& convolution, const TestVectors& vectors)
      : c_(convolution),
        x_(vectors.patterns[0]),
        w_(vectors.patterns[1]),
        y_(vectors.patterns[2]) {}

  double output(int64_t index) const {
    const int64_t filter = index % filters_;
    const int64_t target = index / filters_ % targets_;
    const int64_t image = index / filters_ / targets_;
    const int64_t first_channel = filter / group_filters_ * group_channels_;
    double sum = 0;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      if (const auto source = source_of(c_, target, tap)) {
        sum += dot({x_, (image * sources_ + *source) * channels_ + first_channel, 1},
                   {w_, (filter * taps_ + tap) * group_channels_, 1}, group_channels_);
      }
    }
    return sum;
  }

  double input(int64_t index) const {
    const int64_t channel = index % channels_;
    const int64_t source = index / channels_ % sources_;
    const int64_t image = index / channels_ / sources_;
    const int64_t first_filter = channel / group_channels_ * group_filters_;
    double sum = 0;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      if (const auto target = target_of(c_, source, tap)) {
        sum += dot({y_, (image * targets_ + *target) * filters_ + first_filter, 1},
                   {w_, (first_filter * taps_ + tap) * group_channels_ + channel % group_channels_,
                    taps_ * group_channels_},
                   group_filters_);
      }
    }
    return sum;
  }

  double weight(int64_t index) const {
    const int64_t tap = index / group_channels_ % taps_;
    const int64_t filter = index / group_channels_ / taps_;
    const int64_t channel = filter / group_filters_ * group_channels_ + index % group_channels_;
    double sum = 0;
    for (int64_t target = 0; target < targets_; ++target) {
      if (const auto source = source_of(c_, target, tap)) {
        sum += dot({x_, *source * channels_ + channel, sources_ * channels_},
                   {y_, target * filters_ + filter, targets_ * filters_}, c_.input[0]);
      }
    }
    return sum;
  }

 private:
  const Convolution& c_;
  const std::vector<double>& x_;
  const std::vector<double>& w_;
  const std::vector<double>& y_;
  int64_t sources_ = positions(c_.input);
  int64_t taps_ = positions(c_.weight);
  int64_t targets_ = positions(c_.output);
  int64_t channels_ = c_.input[1];
  int64_t filters_ = c_.output[1];
  int64_t group_channels_ = channels_ / c_.groups;
  int64_t group_filters_ = filters_ / c_.groups;
};

// A sum of n products is near steps^2 sqrt(n) / 3 units.
TestVectors vectors_in_steps(const Convolution& convolution, int steps) {
  std::mt19937_64 random;
  TestVectors vectors;
  for (size_t i = 0; i < kPeriods.size(); ++i) {
    vectors.patterns[i] = make_pattern(kPeriods[i], steps, random);
  }

  const Solver solver(convolution, vectors);
  const auto ask = [&](const Shape& shape, double (Solver::*solve)(int64_t) const) {
    for (int i = 0; i < kAnswers; ++i) {
      const auto index = static_cast<int64_t>(random() % count(shape));
      vectors.answers.push_back({index, (solver.*solve)(index)});
    }
  };
  switch (convolution.computes) {
    case ConvolutionResult::output:
      ask(convolution.output, &Solver::output);
      break;
    case ConvolutionResult::input:
      ask(convolution.input, &Solver::input);
      break;
    case ConvolutionResult::weight:
      ask(convolution.weight, &Solver::weight);
      break;
  }
  return vectors;
}

int64_t terms_of_a_weight(const Convolution& convolution) {
  return count(convolution.output) / convolution.output[1];
}

}  // namespace

TestVectors test_vectors(const Convolution& convolution) {
  // The sums must still have fewer bits than float32 does.
  const bool very_long = convolution.computes == ConvolutionResult::weight &&
                         terms_of_a_weight(convolution) > (1 << 22);
  return vectors_in_steps(convolution, very_long ? 4 : 32);
}

TestVectors test_vectors_with_ties(const Convolution& convolution) {
  const double one_bit_too_many = convolution.dtype == bf16 ? 512 : 4096;
  const double steps = std::sqrt(3 * one_bit_too_many / std::sqrt(terms_of_a_weight(convolution)));
  return vectors_in_steps(convolution,
                          static_cast<int>(std::bit_ceil(static_cast<unsigned>(steps))));
}

}  // namespace plait::internal::cuda
