// Fourier transforms against their definition, which shares no code with any back end.
#include <gtest/gtest.h>

#include <complex>
#include <numbers>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

using internal::joined;
using internal::product;
using Numbers = std::vector<std::complex<double>>;

constexpr int64_t kBatch = 3;

// Along `axis` of `shape`, to `count` elements. `weight` multiplies each term.
Numbers summed(const Numbers& x, Shape& shape, int64_t axis, int64_t count, double turn,
               const std::function<double(int64_t)>& weight) {
  const int64_t terms = std::exchange(shape[axis], count);
  const int64_t inner = product(internal::tail(shape, std::ssize(shape) - axis - 1));
  Numbers y(product(shape));
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t first = i / inner / count * terms * inner + i % inner;
    const auto k = static_cast<double>(i / inner % count);
    for (int64_t j = 0; j < terms; ++j)
      y[i] += x[first + j * inner] * std::polar(weight(j), turn * k * static_cast<double>(j));
  }
  return y;
}

// Of [kBatch, ..., parts], with the norm `ortho`.
Array by_definition(const Array& input, const Shape& lengths, bool inverse, bool is_real) {
  const std::vector<double> parts = values_of(input);
  const int64_t step = input.shape().back();
  Numbers x;
  for (size_t i = 0; i < parts.size(); i += step)
    x.emplace_back(parts[i], step == 2 ? parts[i + 1] : 0);
  Shape shape = internal::head(input.shape(), std::ssize(lengths) + 1);
  for (int64_t axis = 1; axis < std::ssize(shape); ++axis) {
    const int64_t n = lengths[axis - 1];
    const bool is_halved = is_real && axis == std::ssize(lengths);
    x = summed(x, shape, axis, is_halved && !inverse ? n / 2 + 1 : n,
               (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(n), [&](int64_t j) {
                 return (is_halved && inverse && j > 0 && 2 * j < n ? 2 : 1) / std::sqrt(n);
               });
  }
  const bool gives_reals = is_real && inverse;
  std::vector<double> result;
  for (const std::complex<double> z : x) {
    result.push_back(z.real());
    if (!gives_reals) result.push_back(z.imag());
  }
  return make_array({input.dtype(), gives_reals ? shape : joined(shape, {2})}, result);
}

Array floats_of(const std::vector<double>& values) {
  return make_array({f32, {std::ssize(values)}}, values);
}

Arrays on_cpu(const Arrays& arrays) {
  Arrays copies;
  for (const Array& array : arrays) copies.push_back(value_of(to_device(array, cpu())));
  return copies;
}

class Fft : public BackendTest {
 protected:
  // Later runs on CUDA replay a graph, in which the transforms overlap.
  static void check_each_kind(const Shape& lengths, DType dtype) {
    SCOPED_TRACE(to_string(TensorType{dtype, lengths}));
    const FftOptions options = {internal::range(1, std::ssize(lengths) + 1), lengths,
                                FftNorm::ortho};
    Shape halved = lengths;
    halved.back() = halved.back() / 2 + 1;
    const Arrays inputs = {random_array({dtype, joined({kBatch}, lengths, {2})}, 1),
                           random_array({dtype, joined({kBatch}, lengths, {1})}, 2),
                           random_array({dtype, joined({kBatch}, halved, {2})}, 3)};
    const auto transforms = [&](const std::vector<Tensor>& x) {
      return std::vector{view_as_real(fft(view_as_complex(x[0]), options)),
                         view_as_real(ifft(view_as_complex(x[0]), options)),
                         view_as_real(rfft(squeeze(x[1], -1), options)),
                         irfft(view_as_complex(x[2]), options)};
    };
    const Arrays expected = {by_definition(inputs[0], lengths, false, false),
                             by_definition(inputs[0], lengths, true, false),
                             by_definition(inputs[1], lengths, false, true),
                             by_definition(inputs[2], lengths, true, true)};
    const Program program =
        value_of(compile(value_of(capture(transforms, inputs)), {.device = device()}));
    for (int repeat = 0; repeat < 4; ++repeat) {
      const Arrays results = on_cpu(value_of(program.run(inputs)));
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(is_within(results[i], expected[i], dtype == f64 ? 1e-11 : 1e-5))
            << "transform " << i << ", run " << repeat;
      }
    }
  }
};

TEST_P(Fft, OfOneAxisMeetsTheDefinition) {
  for (const int64_t length : {1, 2, 3, 4, 6, 23, 29, 64, 116, 131, 360})
    check_each_kind({length}, f32);
  for (const int64_t length : {12, 131}) check_each_kind({length}, f64);
}

TEST_P(Fft, OfSeveralAxesMeetsTheDefinition) {
  for (const Shape& lengths : std::vector<Shape>{{1, 4}, {5, 1}, {31, 7}, {16, 32}, {3, 4, 6}})
    check_each_kind(lengths, f32);
  check_each_kind({4, 3, 5}, f64);
}

TEST_P(Fft, LeavesItsOperandAsItIs) {
  const auto to_reals = [](const Tensor& pairs) {
    const internal::Call call("fft", TensorArg(pairs));
    return internal::record(internal::Op::fft, {pairs},
                            {{"inverse", true}, {"size", Shape{12, 10, 1}}});
  };
  const Array pairs = random_array({f32, {kBatch, 12, 6, 2}}, 1);
  const Array given = value_of(to_device(random_array(pairs.type(), 1), device()));
  const Program program =
      value_of(compile(value_of(capture(to_reals, pairs)), {.device = device()}));
  const Arrays first = on_cpu(value_of(program.run({given})));
  EXPECT_TRUE(is_identical(on_cpu({given})[0], pairs));
  EXPECT_TRUE(is_identical(on_cpu(value_of(program.run({given}))), first));
}

// With quadratic work, this would take minutes.
TEST_P(Fft, OfALargePrimeLengthComesBack) {
  constexpr int64_t kPrime = 262139;
  const Array x = random_array({f32, {kPrime}}, 1);
  const auto there_and_back = [](const Tensor& t) { return irfft(rfft(t), {.lengths = {kPrime}}); };
  EXPECT_TRUE(is_within(run(there_and_back, x)[0], x, 1e-5));
}

TEST_P(Fft, RunsInALoopOverRowsOfOddLength) {
  const auto filtered = [](const Tensor& row) {
    return irfft(exp(rfft(row) / 4), {.lengths = {5}});
  };
  const auto looped = [&](const Tensor& rows) {
    const auto step = [&](const Tensor& carry, const Tensor& row) {
      return std::pair(carry, filtered(row));
    };
    return scan(step, zeros({}), rows).second;
  };
  const Array rows = random_array({f32, {9, 5}}, 1);
  EXPECT_TRUE(is_close(run(looped, rows), run_on(reference(), filtered, rows)));
}

TEST_P(Fft, TakesAnEmptyBatchHalvesAndIntegers) {
  const auto magnitudes = [](const Tensor& x) { return abs(rfft(x)); };
  EXPECT_EQ(run(magnitudes, random_array({f32, {0, 4}}, 1))[0].type(), (TensorType{f32, {0, 3}}));
  for (const DType dtype : {f16, bf16, i32}) {
    EXPECT_TRUE(is_close(run(magnitudes, make_array({dtype, {4}}, {1, 1, 1, 1}))[0],
                         make_array({f32, {3}}, {4, 0, 0})));
  }
}

TEST_P(Fft, ServesNamedBatchesAndLengths) {
  const auto slope = grad([](const Tensor& x) {
    const Complex<> z = rfft(x, {.norm = FftNorm::ortho});
    return sum(sin(irfft(z * z, {.lengths = {x.dim(1)}})));
  });
  const TensorType type = {f32, {Dim("n", {0, 20}), Dim("t", {1, 20})}};
  const Program program = value_of(compile(value_of(capture(slope, type)), {.device = device()}));
  for (const Shape& shape : std::vector<Shape>{{3, 5}, {5, 5}, {6, 5}, {7, 5}, {7, 6}, {0, 1}}) {
    const Array x = random_array({f32, shape}, 1);
    EXPECT_TRUE(is_close(on_cpu(value_of(program.run({x}))), run_on(reference(), slope, x)));
  }
}

// The gradient of |z|^2 is 2 z.
TEST_P(Fft, AComplexNumberIsATree) {
  const Complex<Array> z = {floats_of({3, 0}), floats_of({4, 0})};
  const auto energy = [](const Complex<>& w) { return sum(square(abs(fft(w)))) / 2; };
  const Arrays slope = run(grad(energy), z);
  EXPECT_TRUE(is_close(slope, {floats_of({6, 0}), floats_of({8, 0})}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Fft);

TEST(FftErrors, NameTheCause) {
  const auto status_of = [](const std::function<Tensor(const Tensor&)>& fn) {
    return capture(fn, TensorType{f32, {3, 1}}).status();
  };
  const auto with = [&](const FftOptions& options) {
    return status_of([&](const Tensor& x) { return irfft(make_complex(x), options); });
  };
  EXPECT_TRUE(fails_with(with({}), {"fft_test.cc", "irfft", "must be positive"}));
  EXPECT_TRUE(fails_with(with({.axes = {0, -2}}), {"named twice"}));
  EXPECT_TRUE(fails_with(with({.axes = {2}}), {"axis 2"}));
  EXPECT_TRUE(fails_with(with({.axes = {}}), {"must be an axis"}));
  EXPECT_TRUE(fails_with(with({.lengths = {2, 2}}), {"one for each"}));
  EXPECT_TRUE(fails_with(status_of([](const Tensor& x) { return view_as_complex(x).real; }),
                         {"last axis of 2"}));
  EXPECT_TRUE(fails_with(status_of([](const Tensor& x) { return abs(Complex<>{x, sum(x)}); }),
                         {"fft_test.cc", "one shape"}));
}

// As a file could hold them.
TEST(FftErrors, TheOpChecksItsAttributes) {
  const auto recorded = [](const TensorType& type, bool inverse, const Shape& size) {
    const auto fn = [&](const Tensor& x) {
      const internal::Call call("fft", TensorArg(x));
      return internal::record(internal::Op::fft, {x}, {{"inverse", inverse}, {"size", size}});
    };
    return capture(fn, type).status();
  };
  EXPECT_TRUE(fails_with(recorded({f16, {4, 2}}, false, {4, 2}), {"f32 or f64"}));
  EXPECT_TRUE(fails_with(recorded({f32, {4, 2}}, false, {}), {"last axes"}));
  EXPECT_TRUE(fails_with(recorded({f32, {4, 2}}, false, {1, 4, 2}), {"last axes"}));
  EXPECT_TRUE(fails_with(recorded({f32, {4, 1}}, false, {4, 1}), {"must end in 2"}));
  EXPECT_TRUE(fails_with(recorded({f32, {4, 1}}, true, {3, 2}), {"cannot be inverse"}));
  EXPECT_TRUE(fails_with(recorded({f32, {4, 2}}, true, {4, 1}), {"[3] frequencies"}));
  EXPECT_TRUE(fails_with(recorded({f32, {0, 2}}, false, {0, 2}), {"positive"}));
}

}  // namespace
}  // namespace plait::test
