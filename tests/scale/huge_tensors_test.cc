// Tensors of more than 2^31 elements on a GPU, which needs tens of GB. They are made there, and
// each program ends in a few numbers.
#include <gtest/gtest.h>

#include <limits>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/trace/trace.h"

namespace plait::test {
namespace {

// Past 2^32, where unsigned offsets wrap too.
constexpr int64_t kRows = 66000;
constexpr int64_t kColumns = 65560;
constexpr int64_t kCount = kRows * kColumns;
// Past 2^31, for tensors of halves.
constexpr int64_t kFewerRows = 33000;
// An offset that is wrong by a power of two finds another value.
constexpr int64_t kPeriod = 251;

Tensor positions(const Shape& shape) {
  return reshape(iota(TensorType{i64, shape}.num_elements()), shape);
}

Tensor pattern_at(const Tensor& position, DType dtype = u8) {
  return cast(remainder(position, kPeriod), dtype);
}

class HugeTensors : public ::testing::Test {
 protected:
  void SetUp() override { require_device(cuda()); }

  // The result stays on the device, and the next program must read it from memory.
  template <class Fn, class... Arguments>
  static Array run(const Fn& fn, const Arguments&... arguments) {
    const Graph graph = value_of(capture(fn, arguments...));
    return value_of(value_of(compile(graph, {.device = cuda()})).run({arguments...}))[0];
  }

  static Array pattern(const Shape& shape, DType dtype = u8) {
    return run([&] { return pattern_at(positions(shape), dtype); });
  }

  // Whether each element is `expected` of its row-major position.
  template <class Fn>
  static ::testing::AssertionResult holds(const Array& array, const Fn& expected) {
    const auto count_right = [&](const Tensor& x) {
      return sum(x == cast(expected(positions(x.shape())), x.dtype()));
    };
    const int64_t wrong = array.type().num_elements() - integers_of(run(count_right, array))[0];
    if (wrong == 0) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << wrong << " elements of " << array.type() << " are off";
  }

  static std::vector<int64_t> integers_of(const Array& array) {
    return value_of(array.to_vector<int64_t>());
  }

  // The sum of the pattern over `count` positions that are `step` apart.
  static int64_t pattern_sum(int64_t first, int64_t step, int64_t count) {
    int64_t total = count / kPeriod * (kPeriod * (kPeriod - 1) / 2);
    for (int64_t i = 0; i < count % kPeriod; ++i) total += (first + i * step) % kPeriod;
    return total;
  }
};

// The other tests rest on this one, which the host checks.
TEST_F(HugeTensors, IotaAndElementwiseOps) {
  for (const int64_t count : {kCount, (int64_t{1} << 31) + 1, (int64_t{1} << 31) - 70001}) {
    const Array x = run([](const Tensor& a) { return a + 1; }, pattern({count}));
    const std::vector<int64_t> places = {0, count / 2, count - 65537, count - 2, count - 1};
    const auto pick = [](const Tensor& a, const Tensor& at) { return take(a, 0, at); };
    const std::vector<int64_t> found =
        integers_of(run(pick, x, value_of(Array::from_values({i64, {5}}, places))));
    for (size_t i = 0; i < places.size(); ++i) EXPECT_EQ(found[i], places[i] % kPeriod + 1);
    EXPECT_TRUE(holds(x, [](const Tensor& i) { return pattern_at(i) + 1; }));
    EXPECT_FALSE(holds(x, [&](const Tensor& i) { return pattern_at(i) + (i < count - 1); }));
  }
}

TEST_F(HugeTensors, Reductions) {
  const Array x = pattern({kRows, kColumns});
  EXPECT_EQ(integers_of(run([](const Tensor& a) { return sum(a); }, x))[0],
            pattern_sum(0, 1, kCount));
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  for (int64_t i = 0; i < kRows; ++i) rows.push_back(pattern_sum(i * kColumns, 1, kColumns));
  for (int64_t i = 0; i < kColumns; ++i) columns.push_back(pattern_sum(i, kColumns, kRows));
  EXPECT_TRUE(integers_of(run([](const Tensor& a) { return sum(a, 1); }, x)) == rows);
  EXPECT_TRUE(integers_of(run([](const Tensor& a) { return sum(a, 0); }, x)) == columns);
  const Array of_pairs = run([](const Tensor& a) { return amax(reshape(a, {-1, 2}), 1); }, x);
  EXPECT_TRUE(holds(
      of_pairs, [](const Tensor& i) { return maximum(pattern_at(2 * i), pattern_at(2 * i + 1)); }));
}

// With few rows, one thread reads elements that are each less than 2^31 apart, but more in all.
TEST_F(HugeTensors, Transposes) {
  for (const int64_t rows : {kRows, int64_t{8}}) {
    const int64_t columns = kCount / rows;
    const Array y =
        run([](const Tensor& a) { return swap_axes(a, 0, 1); }, pattern({rows, columns}));
    EXPECT_TRUE(holds(y, [&](const Tensor& i) {
      return pattern_at(remainder(i, rows) * columns + floor_divide(i, rows));
    }));
  }
}

TEST_F(HugeTensors, SlicesFlipsConcatAndPad) {
  constexpr int64_t kCut = 3'000'000'001;
  constexpr int64_t kStep = 4'000'000;
  const Array x = pattern({kCount});
  EXPECT_TRUE(holds(run([&](const Tensor& a) { return slice(a, 0, 7, 1024 * kStep, kStep); }, x),
                    [&](const Tensor& i) { return pattern_at(7 + i * kStep); }));
  EXPECT_TRUE(holds(run([](const Tensor& a) { return flip(a, 0); }, x),
                    [&](const Tensor& i) { return pattern_at(kCount - 1 - i); }));
  const auto rotate = [&](const Tensor& a) {
    return concat({slice(a, 0, kCut), slice(a, 0, 0, kCut)});
  };
  EXPECT_TRUE(holds(run(rotate, x),
                    [&](const Tensor& i) { return pattern_at(remainder(i + kCut, kCount)); }));
  const auto shift = [&](const Tensor& a) { return pad(slice(a, 0, kCut), {{kCut, 0}}, 255); };
  EXPECT_TRUE(
      holds(run(shift, x), [&](const Tensor& i) { return where(i < kCut, 255, pattern_at(i)); }));
}

// The indices are small, but their offsets are not.
TEST_F(HugeTensors, Gather) {
  const auto backwards = [&](const Tensor& a) { return take(a, 0, kRows - 1 - iota(kRows, i32)); };
  EXPECT_TRUE(holds(run(backwards, pattern({kRows, kColumns})), [&](const Tensor& i) {
    return pattern_at((kRows - 1 - floor_divide(i, kColumns)) * kColumns + remainder(i, kColumns));
  }));
}

TEST_F(HugeTensors, ScatterAdd) {
  const auto add_to_the_last_row = [&](const Tensor& rows) {
    return index_add(zeros({kFewerRows, kColumns}, i32), 0, rows, ones({2, kColumns}, i32));
  };
  const Array y = run(add_to_the_last_row, filled_array({i32, {2}}, kFewerRows - 1));
  EXPECT_TRUE(holds(y, [&](const Tensor& i) { return (i >= (kFewerRows - 1) * kColumns) * 2; }));
}

TEST_F(HugeTensors, Argmax) {
  const Array x = run([&] {
    const Tensor i = iota(kCount);
    return where(i == kCount - 5, 255, pattern_at(i));
  });
  EXPECT_EQ(integers_of(run([](const Tensor& a) { return argmax(a); }, x))[0], kCount - 5);
}

TEST_F(HugeTensors, Cumsum) {
  const auto sum_before = [](const Tensor& i) {
    const Tensor rest = remainder(i, kPeriod);
    return floor_divide(i, kPeriod) * pattern_sum(0, 1, kPeriod) +
           floor_divide(rest * (rest - 1), 2);
  };
  const Array y =
      run([](const Tensor& a) { return cumsum(a, 1); }, pattern({kFewerRows, kColumns}));
  EXPECT_TRUE(holds(y, [&](const Tensor& i) {
    return sum_before(i + 1) - sum_before(i - remainder(i, kColumns));
  }));
}

// Each row counts down from a start of its own and wraps around, so it is its own `argsort`.
// Short rows are sorted by counting, and long ones by a network.
TEST_F(HugeTensors, Sort) {
  for (const int64_t size : {64, 512}) {
    const auto key_at = [&](const Tensor& i) {
      return remainder(pattern_at(floor_divide(i, size), i64) - i, size);
    };
    const Array x =
        run([&] { return cast(key_at(positions({kFewerRows * kColumns / size, size})), f16); });
    EXPECT_TRUE(holds(run([](const Tensor& a) { return argsort(a); }, x), key_at));
    EXPECT_TRUE(holds(run([](const Tensor& a) { return sort(a).values; }, x),
                      [&](const Tensor& i) { return remainder(i, size); }));
  }
}

TEST_F(HugeTensors, TopK) {
  constexpr int64_t kSize = kFewerRows * kColumns;
  const Array x = run([&] {
    const Tensor i = iota(kSize);
    return where(i == kSize - 5, 255, where(i == 7, 254, pattern_at(i)));
  });
  EXPECT_EQ(integers_of(run([](const Tensor& a) { return top_k(a, 4).indices; }, x)),
            (std::vector<int64_t>{kSize - 5, 7, kPeriod - 1, 2 * kPeriod - 1}));
}

// Compared with the reference's words at the same counters.
TEST_F(HugeTensors, RandomBits) {
  constexpr int64_t kWords = kFewerRows * kColumns;
  constexpr int64_t kLast = 64;
  const Array key = make_key(5);
  const Array words = run([&](const Tensor& k) { return random_bits(k, {kWords}); }, key);
  const auto from_the_offset = [&](const Tensor& k) {
    const internal::Call call("random_bits", std::source_location::current());
    return internal::record(
        internal::Op::random_bits, {k},
        {{"offset", (kWords - kLast) / 4}, {"size", kLast}, {"stream", int64_t{0}}});
  };
  EXPECT_EQ(integers_of(run([&](const Tensor& a) { return slice(a, 0, -kLast); }, words)),
            integers_of(run_on(reference(), from_the_offset, key)[0]));
}

// A matrix of zeros and ones that mirrors the last axis of its partner. The results are exact.
Tensor mirror(int64_t size) { return cast(unsqueeze(iota(size), 1) + iota(size) == size - 1, f16); }

Tensor mirrored_pattern(const Tensor& position, int64_t size) {
  const Tensor place = remainder(position, size);
  return pattern_at(position + (size - 1 - 2 * place));
}

TEST_F(HugeTensors, Products) {
  for (const Shape& shape :
       {Shape{kFewerRows * 65, 1024}, Shape{kFewerRows * 1040, 64}, Shape{4200, 2048, 256}}) {
    const int64_t size = shape.back();
    const Array right = run([&] {
      return shape.size() == 2 ? mirror(size) : broadcast_to(mirror(size), {shape[0], size, size});
    });
    const Array y = run([](const Tensor& a, const Tensor& b) { return matmul(a, b); },
                        pattern(shape, f16), right);
    EXPECT_TRUE(holds(y, [&](const Tensor& i) { return mirrored_pattern(i, size); }));
  }
}

// A narrow layer is a generated kernel, and a wide one goes to cuBLASLt.
TEST_F(HugeTensors, LinearWithABias) {
  for (const int64_t size : {64, 1024}) {
    const auto layer = [](const Tensor& x, const Tensor& w, const Tensor& b) {
      return relu(linear(x, w, b));
    };
    const Array y = run(layer, pattern({kFewerRows * kColumns / size, size}, f16),
                        run([&] { return mirror(size); }), pattern({size}, f16));
    EXPECT_TRUE(holds(y, [&](const Tensor& i) {
      return cast(mirrored_pattern(i, size), i32) + pattern_at(remainder(i, size), i32);
    }));
  }
}

// The right side picks the last columns of the left.
TEST_F(HugeTensors, ProductsOfManyTerms) {
  for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>{64, 8}, {1, 1}}) {
    const int64_t terms = kFewerRows * kColumns / rows;
    const int64_t first = terms - columns;
    const int64_t width = columns;
    const Array picker =
        run([&] { return cast(unsqueeze(iota(terms), 1) == iota(width) + first, f16); });
    const Array y = run([](const Tensor& a, const Tensor& b) { return matmul(a, b); },
                        pattern({rows, terms}, f16), picker);
    EXPECT_TRUE(holds(y, [&](const Tensor& i) {
      return pattern_at(floor_divide(i, width) * terms + first + remainder(i, width));
    }));
  }
}

// Each row has one logit that is finite.
TEST_F(HugeTensors, SoftmaxAndItsLoss) {
  const auto is_chosen = [&](const Tensor& i) {
    return remainder(i, kColumns) == floor_divide(i, kColumns);
  };
  const Array x = run([&] {
    const Tensor chosen = is_chosen(positions({kFewerRows, kColumns}));
    return cast(where(chosen, 1.0, -std::numeric_limits<double>::infinity()), f16);
  });
  EXPECT_TRUE(holds(run([](const Tensor& a) { return softmax(a); }, x), is_chosen));
  const auto loss = [&](const Tensor& a) {
    return sum(cross_entropy(a, iota(kFewerRows) + 1, {.reduction = Reduction::none}));
  };
  EXPECT_TRUE(holds(run(grad(loss), x), [&](const Tensor& i) {
    return cast(is_chosen(i), i32) - cast(logical_and(is_chosen(i - 1), i > 0), i32);
  }));
}

TEST_F(HugeTensors, RmsNorm) {
  const auto sign_at = [](const Tensor& i) { return where(pattern_at(i) < 100, -1, 1); };
  const Array x = run([&] { return cast(sign_at(positions({kFewerRows * 65, 1024})) * 4, f16); });
  EXPECT_TRUE(
      holds(run([](const Tensor& a) { return rms_norm(a, std::nullopt, 1e-9); }, x), sign_at));
}

// The tokens of a head are all alike, so it gives them back.
TEST_F(HugeTensors, Attention) {
  constexpr int64_t kTokens = 64;
  constexpr int64_t kWidth = 128;
  const auto value_at = [&](const Tensor& i) {
    return pattern_at(floor_divide(i, kTokens * kWidth) * kWidth + remainder(i, kWidth), f16);
  };
  const Array x = run([&] { return value_at(positions({16500, 16, kTokens, kWidth})) / 256; });
  EXPECT_TRUE(
      holds(run([](const Tensor& a) { return round(attention(a, a, a) * 256); }, x), value_at));
}

// Queries use the even features and keys the odd ones, so all tokens have the same weight. Keys
// and values change sign from token to token, and the cotangent from head to head.
TEST_F(HugeTensors, AttentionsGradients) {
  constexpr int64_t kTokens = 64;
  constexpr int64_t kWidth = 128;
  const Shape shape = {16500, 16, kTokens, kWidth};
  const auto sign_by = [](const Tensor& i, int64_t period) {
    return 1 - 2 * remainder(floor_divide(i, period), 2);
  };
  const auto token_sign = [&](const Tensor& i) { return sign_by(i, kWidth); };
  const auto head_sign = [&](const Tensor& i) { return sign_by(i, kTokens * kWidth); };
  const auto features = [&](const Tensor& i, int64_t parity) {
    const Tensor place = floor_divide(i, kTokens * kWidth) * kWidth + remainder(i, kWidth);
    return where(remainder(i, 2) == parity, pattern_at(place, i64), 0);
  };
  const auto made_of = [&](const auto& value_at) {
    return run([&] { return cast(value_at(positions(shape)), f16); });
  };
  const Array q = made_of([&](const Tensor& i) { return features(i, 0); });
  const Array k = made_of([&](const Tensor& i) { return token_sign(i) * features(i, 1); });
  const Array v = made_of([&](const Tensor& i) { return cast(token_sign(i), f32) / kWidth; });
  const auto loss = [](const std::vector<Tensor>& qkv, const Tensor& cotangent) {
    return sum(attention(qkv[0], qkv[1], qkv[2], {.scale = 1}) * cotangent);
  };
  // One result holds all three: they differ in their features or in their size.
  const auto gradients = [&](const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& dy) {
    const std::vector<Tensor> d = grad(loss)(std::vector<Tensor>{a, b, c}, dy);
    return round(d[0] + d[1] + 512 * d[2]);
  };
  EXPECT_TRUE(holds(run(gradients, q, k, v, made_of(head_sign)), [&](const Tensor& i) {
    return head_sign(i) * (features(i, 1) + token_sign(i) * features(i, 0) + 512);
  }));
}

// Channels last, so that no copy is needed on either side.
Shape images(int64_t side, int64_t channels) { return {2100, side, side, channels}; }

Tensor mirroring_weight(int64_t channels) {
  return pad(reshape(mirror(channels), {channels, channels, 1, 1}),
             {{0, 0}, {0, 0}, {1, 1}, {1, 1}});
}

Tensor convolved(const Tensor& x, const Tensor& weight) {
  return move_axis(conv2d(move_axis(x, 3, 1), weight, {.padding = 1}), 1, 3);
}

TEST_F(HugeTensors, ConvolutionAndItsTranspose) {
  constexpr int64_t kChannels = 16;
  const Array x = pattern(images(256, kChannels), f16);
  const auto mirrored = [&](const Tensor& i) { return mirrored_pattern(i, kChannels); };
  const auto plain = [&](const Tensor& a) { return convolved(a, mirroring_weight(kChannels)); };
  EXPECT_TRUE(holds(run(plain, x), mirrored));
  const auto transposed = [&](const Tensor& a) {
    const Tensor weight = mirroring_weight(kChannels);
    return move_axis(conv_transpose2d(move_axis(a, 3, 1), weight, {.padding = 1}), 1, 3);
  };
  EXPECT_TRUE(holds(run(transposed, x), mirrored));
}

// Only one pixel of the last image counts, so each filter's gradient is the patch around that.
// The images are small and deep, since the host's check of a cuDNN engine sums over all pixels.
TEST_F(HugeTensors, ConvolutionsWeightGradient) {
  constexpr int64_t kSide = 32;
  constexpr int64_t kChannels = 1024;
  const Shape shape = images(kSide, kChannels);
  const int64_t corner = shape[0] * kSide * kSide - 3 * kSide;
  const Array counts = run(
      [&] { return cast(floor_divide(positions(shape), kChannels) == corner + kSide + 1, f16); });
  const auto loss = [](const Tensor& w, const Tensor& x, const Tensor& c) {
    return sum(convolved(x, w) * c);
  };
  const Array weight = run([&] { return mirroring_weight(kChannels); });
  EXPECT_TRUE(holds(run(grad(loss), weight, pattern(shape, f16), counts), [&](const Tensor& i) {
    const Tensor pixel = corner + remainder(floor_divide(i, 3), 3) * kSide + remainder(i, 3);
    return pattern_at(pixel * kChannels + remainder(floor_divide(i, 9), kChannels));
  }));
}

}  // namespace
}  // namespace plait::test
