// Element types: promotion, weakly typed numbers, and the conversions of Array.
#include <array>
#include <cmath>
#include <limits>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr std::array kAllTypes = {f64, f32, f16, bf16, i64, i32, u32, u8, boolean, i16, i8};

DType result_type(const Function& fn, const std::vector<TensorType>& types) {
  return graph_of(fn, types).outputs()[0].type.dtype;
}

TEST(Promotion, FollowsOneTableWhateverTheRanks) {
  // Rows and columns are in the order of kAllTypes.
  const std::vector<DTypes> table = {
      {f64, f64, f64, f64, f64, f64, f64, f64, f64, f64, f64},          //
      {f64, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32},          //
      {f64, f32, f16, f32, f16, f16, f16, f16, f16, f16, f16},          //
      {f64, f32, f32, bf16, bf16, bf16, bf16, bf16, bf16, bf16, bf16},  //
      {f64, f32, f16, bf16, i64, i64, i64, i64, i64, i64, i64},         //
      {f64, f32, f16, bf16, i64, i32, i64, i32, i32, i32, i32},         //
      {f64, f32, f16, bf16, i64, i64, u32, u32, u32, i64, i64},         //
      {f64, f32, f16, bf16, i64, i32, u32, u8, u8, i16, i16},           //
      {f64, f32, f16, bf16, i64, i32, u32, u8, boolean, i16, i8},       //
      {f64, f32, f16, bf16, i64, i32, i64, i16, i16, i16, i16},         //
      {f64, f32, f16, bf16, i64, i32, i64, i16, i8, i16, i8}};
  const Function larger = [](const Tensors& x) { return maximum(x[0], x[1]); };
  for (size_t row = 0; row < kAllTypes.size(); ++row) {
    for (size_t column = 0; column < kAllTypes.size(); ++column) {
      const DType a = kAllTypes[row];
      const DType b = kAllTypes[column];
      SCOPED_TRACE(to_string(a) + " with " + to_string(b));
      EXPECT_EQ(promote_types(a, b), table[row][column]);
      EXPECT_EQ(result_type(larger, {{a, {3}}, {b, {3}}}), table[row][column]);
      EXPECT_EQ(result_type(larger, {{a, {3}}, {b, {}}}), table[row][column]);
    }
  }
}

TEST(Promotion, FloatFunctionsAndSumsWidenIntegers) {
  EXPECT_EQ(result_type([](const Tensors& x) { return exp(x[0]); }, {{i64, {2}}}), f32);
  EXPECT_EQ(result_type([](const Tensors& x) { return x[0] / x[0]; }, {{i32, {2}}}), f32);
  EXPECT_EQ(result_type([](const Tensors& x) { return sum(x[0]); }, {{u8, {2}}}), i64);
  EXPECT_EQ(result_type([](const Tensors& x) { return sum(x[0]); }, {{boolean, {2}}}), i64);
  EXPECT_EQ(result_type([](const Tensors& x) { return x[0] < 2; }, {{f16, {2}}}), boolean);
}

DType type_times(DType dtype, Scalar number) {
  return result_type([&](const Tensors& x) { return x[0] * number; }, {{dtype, {2}}});
}

TEST(WeakNumbers, TakeTheTypeOfATensorOfTheirKind) {
  for (const DType dtype : kAllTypes) {
    EXPECT_EQ(type_times(dtype, 2), dtype == boolean ? i64 : dtype);
    EXPECT_EQ(type_times(dtype, 0.5), is_float(dtype) ? dtype : f32);
  }
}

TEST(WeakNumbers, WidenAHalfTypeThatWouldLoseThem) {
  EXPECT_EQ(type_times(f16, 65504), f16);
  EXPECT_EQ(type_times(f16, -1e9), f32);
  EXPECT_EQ(type_times(f16, 1e-12), f32);
  EXPECT_EQ(type_times(f16, 1e-7), f32);  // would round to 1.19e-7
  EXPECT_EQ(type_times(f16, 1e-5), f16);
  EXPECT_EQ(type_times(bf16, 257), bf16);
  EXPECT_EQ(type_times(f16, -kInfinity), f16);
  EXPECT_EQ(type_times(bf16, -1e9), bf16);
}

TEST(WeakNumbers, KeepAllTheirDigitsInFloat64) {
  const Graph graph = graph_of([](const Tensors& x) { return x[0] * 0.1; }, {{f64, {}}});
  EXPECT_EQ(values_of(run_reference(graph, {filled_array({f64, {}}, 1)})[0])[0], 0.1);
}

double stored_as(DType dtype, double value) {
  return values_of(value_of(Array::from_values({dtype, {}}, {value})))[0];
}

double two_to(int exponent) { return std::ldexp(1.0, exponent); }

TEST(ArrayConversion, HalfTypesRoundTiesToEven) {
  EXPECT_EQ(stored_as(f16, 2049), 2048);
  EXPECT_EQ(stored_as(f16, 2051), 2052);
  EXPECT_EQ(stored_as(f16, -2051), -2052);
  EXPECT_EQ(stored_as(bf16, 257), 256);
  EXPECT_EQ(stored_as(bf16, 259), 260);
}

// Going through float32 would turn each of these into a tie first, and then round it down.
TEST(ArrayConversion, Float64RoundsToAHalfTypeOnce) {
  EXPECT_EQ(stored_as(f16, 2049 + two_to(-30)), 2050);
  EXPECT_EQ(stored_as(bf16, 257 + two_to(-30)), 258);
}

TEST(ArrayConversion, HalfTypesKeepSubnormals) {
  for (const auto& [dtype, least] : {std::pair(f16, two_to(-24)), std::pair(bf16, two_to(-133))}) {
    EXPECT_EQ(stored_as(dtype, least), least);
    EXPECT_EQ(stored_as(dtype, 0.5 * least), 0);
    EXPECT_EQ(stored_as(dtype, 0.75 * least), least);
    EXPECT_EQ(stored_as(dtype, 1.5 * least), 2 * least);
    EXPECT_EQ(stored_as(dtype, 2.5 * least), 2 * least);
    EXPECT_TRUE(std::signbit(stored_as(dtype, -0.25 * least)));
  }
}

TEST(ArrayConversion, HalfTypesOverflowToInfinityAndKeepNaN) {
  EXPECT_EQ(stored_as(f16, 65519), 65504);
  EXPECT_EQ(stored_as(f16, 65520), kInfinity);
  EXPECT_EQ(stored_as(f16, -1e9), -kInfinity);
  EXPECT_EQ(stored_as(bf16, 255.25 * two_to(120)), 255 * two_to(120));
  EXPECT_EQ(stored_as(bf16, 255.5 * two_to(120)), kInfinity);
  EXPECT_EQ(stored_as(bf16, 1e300), kInfinity);
  EXPECT_TRUE(std::isnan(stored_as(f16, kNaN)));
  EXPECT_TRUE(std::isnan(stored_as(bf16, kNaN)));
}

TEST(ArrayConversion, EveryHalfNumberSurvivesFloat32) {
  for (const auto& [dtype, infinity_bits] : {std::pair(f16, 0x7c00), std::pair(bf16, 0x7f80)}) {
    std::vector<uint16_t> bits;
    for (int magnitude = 0; magnitude <= infinity_bits; ++magnitude) {
      bits.push_back(magnitude);
      bits.push_back(magnitude | 0x8000);
    }
    const TensorType type = {dtype, {std::ssize(bits)}};
    const Array original = value_of(Array::from_bytes(type, bits.data(), type.num_bytes()));
    const Array back = value_of(Array::from_values(type, value_of(original.to_vector<float>())));
    std::vector<uint16_t> bits_back(bits.size());
    require_ok(back.copy_to_bytes(bits_back.data(), type.num_bytes()));
    EXPECT_EQ(bits_back, bits);
  }
}

TEST(ArrayConversion, FloatsBecomeIntegersByTruncating) {
  EXPECT_EQ(stored_as(i32, -2.9), -2);
  EXPECT_EQ(stored_as(u8, 255.9), 255);
  EXPECT_EQ(stored_as(u8, -0.9), 0);
  EXPECT_EQ(stored_as(i64, -two_to(63)), -two_to(63));
  EXPECT_EQ(stored_as(boolean, 0.25), 1);
}

TEST(ArrayConversion, IntegersNeverPassThroughAFloat) {
  const std::vector<int64_t> values = {(int64_t{1} << 62) + 1, -1, 300};
  EXPECT_EQ(value_of(value_of(Array::from_values({i64, {3}}, values)).to_vector<int64_t>()),
            values);
}

TEST(ArrayConversion, ANumberThatAnIntegerTypeCannotHoldIsAnError) {
  const std::vector<int64_t> values = {7, (int64_t{1} << 32) + 5};
  const std::vector<std::string_view> message = {"element 1 is 4294967301", "not fit in i32"};
  EXPECT_TRUE(fails_with(Array::from_values({i32, {2}}, values).status(), message));
  const Array wide = value_of(Array::from_values({i64, {2}}, values));
  EXPECT_TRUE(fails_with(wide.to_vector<int>().status(), message));
  for (const auto& [dtype, value] : std::vector<std::pair<DType, double>>{{i32, 1e20},
                                                                          {i32, kNaN},
                                                                          {u8, -1},
                                                                          {u8, 256},
                                                                          {i8, 128},
                                                                          {i16, -32769},
                                                                          {u32, -1},
                                                                          {i64, two_to(63)}}) {
    EXPECT_TRUE(fails_with(Array::from_values({dtype, {}}, {value}).status(), {"does not fit"}));
  }
}

TEST(Array, CopiesShareTheirData) {
  Array array = value_of(Array::zeros({f32, {2}}));
  const Arrays copies = {array};
  require_ok(array.copy_from(floats({2}, {1, 2})));
  EXPECT_TRUE(holds(copies[0], {f32, {2}}, {1, 2}));
}

TEST(Array, RejectsDataOfTheWrongSize) {
  Array array = floats({2}, {1, 2});
  std::array<float, 3> three = {};
  EXPECT_TRUE(fails_with(Array::from_values({f32, {2}}, {1, 2, 3}).status(), {"f32[2]", "not 3"}));
  EXPECT_TRUE(fails_with(Array::from_bytes({f32, {2}}, three.data(), 12).status(), {"not 12"}));
  EXPECT_TRUE(fails_with(array.copy_to_bytes(three.data(), 12), {"f32[2]", "not 12"}));
  EXPECT_TRUE(fails_with(array.copy_from(floats({1}, {1})), {"f32[2]", "f32[1]"}));
  EXPECT_TRUE(fails_with(Array::zeros({f32, {-1}}).status(), {"[-1]"}));
}

}  // namespace
}  // namespace plait::test
