#include "plait/exec/cuda/libraries/cudnn/convolution.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "plait/exec/cuda/libraries/cudnn/test_vectors.h"
#include "plait/graph/core/error.h"
#include "plait/graph/core/shape.h"
#include "plait/tests/cuda_libraries/testing.h"

namespace plait::internal::cuda {
namespace {

constexpr ConvolutionResult kDirections[] = {ConvolutionResult::output, ConvolutionResult::input,
                                             ConvolutionResult::weight};

// Fills in the output's shape, the groups, and a geometry that was left out.
Convolution complete(Convolution c) {
  const size_t axes = c.input.size() - 2;
  c.stride.resize(axes, 1);
  c.padding.resize(axes, 0);
  c.dilation.resize(axes, 1);
  c.groups = c.input[1] / c.weight[1];
  c.output = {c.input[0], c.weight[0]};
  for (size_t i = 0; i < axes; ++i) {
    const int64_t window = (c.weight[i + 2] - 1) * c.dilation[i] + 1;
    c.output.push_back((c.input[i + 2] + 2 * c.padding[i] - window) / c.stride[i] + 1);
  }
  return c;
}

int64_t count(const Shape& shape) { return TensorType{f32, shape}.num_elements(); }
int64_t positions(const Shape& shape) { return count(shape) / (shape[0] * shape[1]); }

// The three tensors, channels last. As results, each is what the other two give.
struct Tensors {
  Values input, weight, output;
};

// The input position that an output position reads through a tap of the window; -1 in the padding.
int64_t source_position(const Convolution& c, int64_t position, int64_t tap) {
  int64_t source = 0;
  int64_t step = 1;
  for (size_t i = c.stride.size(); i-- > 0;) {
    const int64_t at = position % c.output[i + 2] * c.stride[i] +
                       tap % c.weight[i + 2] * c.dilation[i] - c.padding[i];
    if (at < 0 || at >= c.input[i + 2]) return -1;
    source += at * step;
    step *= c.input[i + 2];
    position /= c.output[i + 2];
    tap /= c.weight[i + 2];
  }
  return source;
}

Tensors on_host(const Convolution& c, const Tensors& given) {
  Tensors result = {Values(given.input.size()), Values(given.weight.size()),
                    Values(given.output.size())};
  const int64_t inputs = positions(c.input);
  const int64_t taps = positions(c.weight);
  const int64_t outputs = positions(c.output);
  const int64_t filters = c.weight[0];
  const int64_t channels = c.weight[1];
  for (int64_t row = 0; row < c.input[0] * outputs; ++row) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = source_position(c, row % outputs, tap);
      if (source < 0) continue;
      for (int64_t filter = 0; filter < filters; ++filter) {
        const int64_t group = filter / (filters / c.groups);
        const int64_t x = (row / outputs * inputs + source) * c.input[1] + group * channels;
        const int64_t w = (filter * taps + tap) * channels;
        const int64_t y = row * filters + filter;
        for (int64_t i = 0; i < channels; ++i) {
          result.output[y] += given.input[x + i] * given.weight[w + i];
          result.input[x + i] += given.output[y] * given.weight[w + i];
          result.weight[w + i] += given.output[y] * given.input[x + i];
        }
      }
    }
  }
  return result;
}

template <class Tensor>
Tensor computed(const Convolution& c, const Tensor& input, const Tensor& weight,
                const Tensor& output) {
  if (c.computes == ConvolutionResult::output) return output;
  return c.computes == ConvolutionResult::input ? input : weight;
}

Tensors random_tensors(const Convolution& c) {
  return {eighths(count(c.input), 1), eighths(count(c.weight), 2), eighths(count(c.output), 3)};
}

Values repeat(const Values& pattern, const Shape& shape) {
  Values values(count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = pattern[i % pattern.size()];
  return values;
}

TEST(TestVectorsTest, AnswersAreRightAndFitFloat32) {
  for (Convolution c : {complete({.input = {5, 16, 20, 21}, .weight = {12, 4, 3, 3}}),
                        complete({.input = {2, 6, 7, 6, 8},
                                  .weight = {10, 3, 2, 3, 2},
                                  .stride = {2, 1, 3},
                                  .padding = {0, 1, 2},
                                  .dilation = {2, 1, 1}})}) {
    for (const ConvolutionResult computes : kDirections) {
      c.computes = computes;
      const auto [patterns, answers] = test_vectors(c);
      const Tensors all = on_host(c, {repeat(patterns[0], c.input), repeat(patterns[1], c.weight),
                                      repeat(patterns[2], c.output)});
      const Values exact = computed(c, all.input, all.weight, all.output);
      EXPECT_FALSE(answers.empty());
      for (const auto& [index, value] : answers) {
        EXPECT_EQ(value, exact.at(index));
        EXPECT_EQ(value, static_cast<float>(value));
      }
    }
  }
}

class ConvolutionTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && !HasFailure()) cudnn_.emplace();
  }

  // Checks all three directions in each of the types.
  void expect_correct(Convolution c, const Tensors& given, const std::vector<DType>& dtypes,
                      const ConvolutionOptions& options = {}) {
    const Tensors exact = on_host(c, given);
    for (const DType dtype : dtypes) {
      for (const ConvolutionResult computes : kDirections) {
        c.dtype = dtype;
        c.computes = computes;
        SCOPED_TRACE(absl::StrCat(computed<std::string>(c, "input", "weight", "output"), " of ",
                                  to_string(TensorType{dtype, c.input}), " and ",
                                  to_string(TensorType{dtype, c.weight}), ", stride ",
                                  bracketed(c.stride), ", padding ", bracketed(c.padding),
                                  ", dilation ", bracketed(c.dilation)));
        expect_result(c, given, computed(c, exact.input, exact.weight, exact.output), options);
      }
    }
  }

  void expect_correct(const Convolution& partial, const ConvolutionOptions& options = {}) {
    const Convolution c = complete(partial);
    expect_correct(c, random_tensors(c), {f32, f16, bf16}, options);
  }

  void expect_result(const Convolution& c, const Tensors& given, const Values& exact,
                     const ConvolutionOptions& options) {
    const std::optional<ConvolutionPlan> plan = ConvolutionPlan::make(*cudnn_, c, options);
    if (!plan && may_refuse_) return;
    ASSERT_TRUE(plan.has_value());
    ++checked_;
    EXPECT_LE(plan->workspace_bytes(), options.max_workspace_bytes);
    const DeviceBuffer x(given.input, c.dtype);
    const DeviceBuffer w(given.weight, c.dtype);
    const DeviceBuffer y(given.output, c.dtype);
    const DeviceBuffer workspace(plan->workspace_bytes());
    const Values actual = run_and_replay(
        [&](cudaStream_t stream) {
          plan->run(*cudnn_, x.data(), w.data(), y.data(), workspace.data(), stream);
        },
        computed(c, x, w, y), c.dtype);
    EXPECT_TRUE(rounded_once(actual, exact, c.dtype));
  }

  std::optional<Cudnn> cudnn_;
  bool may_refuse_ = false;
  int checked_ = 0;
};

TEST_F(ConvolutionTest, Plain) {
  expect_correct({.input = {4, 16, 9, 10}, .weight = {32, 16, 3, 3}, .padding = {1, 1}});
}

TEST_F(ConvolutionTest, OddChannelsAndUnevenGeometry) {
  expect_correct({.input = {2, 3, 12, 13},
                  .weight = {5, 3, 3, 2},
                  .stride = {2, 1},
                  .padding = {1, 2},
                  .dilation = {1, 3}});
}

TEST_F(ConvolutionTest, StrideThatSkipsInputs) {
  expect_correct({.input = {2, 8, 9, 9}, .weight = {16, 8, 1, 1}, .stride = {3, 2}});
}

TEST_F(ConvolutionTest, PaddingWiderThanTheWindow) {
  expect_correct({.input = {2, 8, 4, 4}, .weight = {8, 8, 2, 2}, .padding = {3, 3}});
}

TEST_F(ConvolutionTest, Groups) {
  expect_correct({.input = {2, 6, 7, 7}, .weight = {9, 2, 3, 3}, .stride = {2, 2}});
  expect_correct({.input = {2, 16, 7, 7}, .weight = {16, 1, 3, 3}, .padding = {1, 1}});
  expect_correct({.input = {1, 64, 8, 8}, .weight = {128, 16, 3, 3}, .padding = {1, 1}});
}

TEST_F(ConvolutionTest, SizeOneAxes) {
  expect_correct({.input = {3, 1, 8, 8}, .weight = {4, 1, 3, 3}});
  expect_correct({.input = {2, 4, 1, 17}, .weight = {1, 4, 1, 5}, .stride = {1, 2}});
  expect_correct({.input = {1, 8, 1, 1}, .weight = {8, 8, 1, 1}});
}

TEST_F(ConvolutionTest, ThreeAxes) {
  expect_correct({.input = {2, 8, 5, 6, 7}, .weight = {16, 8, 3, 3, 3}, .padding = {1, 1, 1}});
  expect_correct({.input = {2, 6, 7, 6, 8},
                  .weight = {10, 3, 2, 3, 2},
                  .stride = {2, 1, 2},
                  .padding = {0, 1, 1},
                  .dilation = {2, 1, 1}});
}

TEST_F(ConvolutionTest, Options) {
  const Convolution c = {.input = {4, 16, 9, 10}, .weight = {32, 16, 3, 3}, .padding = {1, 1}};
  expect_correct(c, {.allow_tf32 = true});
  expect_correct(c, {.tune = false});
  expect_correct(c, {.deterministic = true});
  expect_correct(c, {.max_workspace_bytes = 64 << 10});
}

TEST_F(ConvolutionTest, ARememberedChoiceWorksWithAnotherHandle) {
  const Convolution c = {.input = {2, 8, 6, 6}, .weight = {8, 8, 3, 3}};
  expect_correct(c);
  cudnn_.emplace();
  expect_correct(c);
}

TEST_F(ConvolutionTest, Float32KeepsBitsThatTf32Drops) {
  const Convolution c = complete({.input = {4, 64, 8, 8}, .weight = {64, 64, 3, 3}});
  const double value = 1 + std::ldexp(1, -12);
  const Values ones(count(c.output), 1);
  expect_correct(c, {Values(count(c.input), value), Values(count(c.weight), 1), ones}, {f32});
  expect_correct(c, {Values(count(c.input), 1), Values(count(c.weight), value), ones}, {f32});
}

// The weight gradient sums 32768 terms; a half accumulator stops growing at 2048 or sooner.
TEST_F(ConvolutionTest, LongHalfReductionsRoundOnce) {
  for (const int64_t channels : {1, 3, 8}) {
    const Convolution c = complete(
        {.input = {32, channels, 32, 32}, .weight = {8, channels, 3, 3}, .padding = {1, 1}});
    expect_correct(
        c, {Values(count(c.input), 1), Values(count(c.weight), 1), Values(count(c.output), 1)},
        {f16, bf16});
    expect_correct(c, random_tensors(c), {f16, bf16});
  }
  const Convolution deep = complete({.input = {1, 2048, 3, 3}, .weight = {8, 2048, 3, 3}});
  expect_correct(deep, random_tensors(deep), {f16, bf16});
}

TEST_F(ConvolutionTest, AMalformedConvolutionIsAnErrorAndNotAFallback) {
  Convolution c = complete({.input = {2, 8, 6, 6}, .weight = {8, 8, 3, 3}});
  ++c.output[2];
  EXPECT_THROW(ConvolutionPlan::make(*cudnn_, c, {}), Error);
}

// One of the batch, the channels, the filters and the spatial axes is long, and the rest are short.
Convolution uneven_convolution(Dice& dice) {
  const int64_t axes = dice.one_in(5) ? 3 : 2;
  const int64_t longest = dice.between(0, axes + 2);
  const auto size = [&](int64_t which, int64_t usual, int64_t most) {
    return which == longest ? std::max(dice.size(most), dice.size(most)) : dice.size(usual);
  };
  const auto groups = dice.among<int64_t>({1, 1, 1, 2, 3, 16});
  Convolution c = {.input = {size(0, 5, 12000), groups * size(1, 72, 12000 / groups)}};
  c.weight = {groups * size(2, 72, 12000 / groups), c.input[1] / groups};
  const bool is_pointwise = dice.one_in(3);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t window = is_pointwise ? 1 : dice.among<int64_t>({1, 2, 3, 3, 7});
    c.weight.push_back(window);
    c.stride.push_back(is_pointwise ? 1 : dice.among<int64_t>({1, 1, 2, 3}));
    c.dilation.push_back(window > 1 && dice.one_in(4) ? 2 : 1);
    c.padding.push_back(dice.between(0, window - 1));
    const int64_t reach = (window - 1) * c.dilation.back() + 1;
    c.input.push_back(std::max(size(3 + axis, 9, 12000), reach - 2 * c.padding.back()));
  }
  c = complete(c);
  const bool is_quick = count(c.input) < 4'000'000 && count(c.output) < 4'000'000 &&
                        count(c.output) * (count(c.weight) / c.weight[0]) < 50'000'000;
  return is_quick ? c : uneven_convolution(dice);
}

Tensors random_signs(const Convolution& c, Dice& dice) {
  return {signs(count(c.input), dice.seed()), signs(count(c.weight), dice.seed()),
          signs(count(c.output), dice.seed())};
}

// Some engines hand these to cuBLASLt, as products of 64 x 11528 by 11528 x 64.
TEST_F(ConvolutionTest, PointwiseWithALongSum) {
  Dice dice(0);
  for (const Convolution& c : {complete({.input = {8, 64, 11, 131}, .weight = {64, 64, 1, 1}}),
                               complete({.input = {1, 11528, 8, 8}, .weight = {64, 11528, 1, 1}}),
                               complete({.input = {1, 64, 8, 8}, .weight = {11528, 64, 1, 1}})}) {
    expect_correct(c, random_signs(c, dice), {f16, bf16});
    expect_correct(c, random_signs(c, dice), {f16, bf16}, {.deterministic = true});
  }
}

class ConvolutionSweep : public ConvolutionTest, public testing::WithParamInterface<int> {};

TEST_P(ConvolutionSweep, UnevenShapesAreExact) {
  Dice dice(GetParam());
  may_refuse_ = true;
  for (int i = 0; i < 3; ++i) {
    const Convolution c = uneven_convolution(dice);
    expect_correct(c, random_signs(c, dice), {f32, f16, bf16},
                   {.allow_tf32 = dice.one_in(3), .deterministic = dice.one_in(3)});
  }
  EXPECT_GE(checked_, 14) << "cuDNN refused most of the 27 calls";
}

INSTANTIATE_TEST_SUITE_P(Seeds, ConvolutionSweep, testing::Range(0, sweep_seeds(16)));

}  // namespace
}  // namespace plait::internal::cuda
