// Convolutions, pooling and fold.
#include <cmath>
#include <limits>
#include <utility>

#include "plait/exec/reference/evaluation.h"

namespace plait::internal {
namespace {

// A window that slides over the spatial axes of one channel.
class SlidingWindow {
 public:
  SlidingWindow(const Attributes& attributes, const Shape& input, const Shape& window,
                const Shape& output)
      : stride_(attributes.ints("stride")),
        dilation_(attributes.ints("dilation")),
        padding_(attributes.find("padding") != nullptr ? attributes.ints("padding")
                                                       : Ints(stride_.size(), 0)),
        input_(tail(input, std::ssize(stride_))),
        window_(tail(window, std::ssize(stride_))),
        output_(tail(output, std::ssize(stride_))) {}

  int64_t input_size() const { return product(input_); }
  int64_t taps() const { return product(window_); }
  int64_t output_size() const { return product(output_); }

  // The pairs of an input and an output element that one element of the window joins. Padding has
  // no pair.
  std::vector<std::pair<int64_t, int64_t>> pairs(int64_t tap) const {
    const Ints tap_strides = row_major_strides(window_);
    std::vector<std::pair<int64_t, int64_t>> result = {{0, 0}};
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      const int64_t first =
          tap / tap_strides[axis] % window_[axis] * dilation_[axis] - padding_[axis];
      for (const auto& [outer_input, outer_output] : std::exchange(result, {})) {
        for (int64_t out = 0; out < output_[axis]; ++out) {
          const int64_t in = first + out * stride_[axis];
          if (in < 0 || in >= input_[axis]) continue;
          result.emplace_back(outer_input * input_[axis] + in, outer_output * output_[axis] + out);
        }
      }
    }
    return result;
  }

 private:
  Ints stride_;
  Ints dilation_;
  Ints padding_;
  Shape input_;
  Shape window_;
  Shape output_;
};

// Calls `visit(input, weight, output)` with the offsets of every three elements that meet.
template <class Visit>
void walk_convolution(const Attributes& attributes, const Shape& input, const Shape& weight,
                      const Shape& output, const Visit& visit) {
  const SlidingWindow window(attributes, input, weight, output);
  const int64_t leading = std::ssize(input) - std::ssize(attributes.ints("stride")) - 2;
  const int64_t samples = product(head(input, leading + 1));
  const int64_t channels = input[leading + 1];
  const int64_t filters = weight[leading];
  const int64_t group_channels = weight[leading + 1];
  const int64_t group_filters = filters / attributes.integer("groups");
  const int64_t taps = window.taps();
  const int64_t input_size = window.input_size();
  const int64_t output_size = window.output_size();
  for (int64_t tap = 0; tap < taps; ++tap) {
    const auto pairs = window.pairs(tap);
    for (int64_t sample = 0; sample < samples; ++sample) {
      for (int64_t k = 0; k < filters; ++k) {
        const int64_t filter = sample / input[leading] * filters + k;
        const int64_t y = (sample * filters + k) * output_size;
        for (int64_t c = 0; c < group_channels; ++c) {
          const int64_t x =
              (sample * channels + k / group_filters * group_channels + c) * input_size;
          const int64_t w = (filter * group_channels + c) * taps + tap;
          for (const auto& [in, out] : pairs) visit(x + in, w, y + out);
        }
      }
    }
  }
}

Reals convolve(const Evaluation& e) {
  const Reals a = widened<double>(e.operands[0]);
  const Reals b = widened<double>(e.operands[1]);
  Reals result(e.result.num_elements());
  if (e.node.op == Op::convolution) {
    walk_convolution(e.attributes, e.shape(0), e.shape(1), e.result.shape,
                     [&](int64_t x, int64_t w, int64_t y) { result[y] += a[x] * b[w]; });
  } else if (e.node.op == Op::convolution_backward_weight) {
    walk_convolution(e.attributes, e.shape(0), e.result.shape, e.shape(1),
                     [&](int64_t x, int64_t w, int64_t y) { result[w] += a[x] * b[y]; });
  } else {
    walk_convolution(e.attributes, e.result.shape, e.shape(1), e.shape(0),
                     [&](int64_t x, int64_t w, int64_t y) { result[x] += a[y] * b[w]; });
  }
  return result;
}

// Calls `visit(input, tap, output)` for each of the `elements` / input_size() channels.
template <class Visit>
void walk_channels(const SlidingWindow& window, int64_t elements, const Visit& visit) {
  const int64_t input_size = window.input_size();
  const int64_t output_size = window.output_size();
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    const auto pairs = window.pairs(tap);
    for (int64_t channel = 0; channel < elements / input_size; ++channel) {
      for (const auto& [in, out] : pairs) {
        visit(channel * input_size + in, tap, channel * output_size + out);
      }
    }
  }
}

Reals pool(const Evaluation& e) {
  const SlidingWindow window(e.attributes, e.shape(0), e.attributes.ints("window"), e.result.shape);
  const Reals x = widened<double>(e.operands[0]);
  if (e.node.op == Op::max_pool) {
    Reals largest(e.result.num_elements(), -std::numeric_limits<double>::infinity());
    walk_channels(window, std::ssize(x), [&](int64_t in, int64_t, int64_t out) {
      if (x[in] > largest[out] || std::isnan(x[in])) largest[out] = x[in];
    });
    return largest;
  }
  Reals means(e.result.num_elements());
  walk_channels(window, std::ssize(x),
                [&](int64_t in, int64_t, int64_t out) { means[out] += x[in]; });
  const auto taps = static_cast<double>(window.taps());
  for (double& total : means) total /= taps;
  return means;
}

Reals fold_windows(const Evaluation& e) {
  const SlidingWindow window(e.attributes, e.result.shape, e.shape(0),
                             head(e.shape(0), e.result.rank()));
  const Reals windows = widened<double>(e.operands[0]);
  const int64_t taps = window.taps();
  Reals result(e.result.num_elements());
  walk_channels(window, std::ssize(result), [&](int64_t element, int64_t tap, int64_t position) {
    result[element] += windows[position * taps + tap];
  });
  return result;
}

}  // namespace

Array evaluate_window(const Evaluation& e) {
  if (e.node.op == Op::fold) return rounded(fold_windows(e), e.result);
  if (e.node.op == Op::max_pool || e.node.op == Op::avg_pool) return rounded(pool(e), e.result);
  return rounded(convolve(e), e.result);
}

}  // namespace plait::internal
