// Functions of a float without branches or calls, so that loops over them vectorise. Each is within
// 2 ulps, and gives the same bits at any vector width. The polynomials are minimax fits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace plait::internal::float_math {

// The first part has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 355.0F / 512;
inline constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
inline constexpr int kFractionBits = 23;

// The highest power's coefficient comes first.
template <class... Floats>
float polynomial(float x, float total, Floats... coefficients) {
  ((total = total * x + coefficients), ...);
  return total;
}

inline float power_of_two(int32_t exponent) {
  return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << kFractionBits);
}

// Keeps a NaN.
inline float at_most(float x, float limit) { return limit < x ? limit : x; }

struct Scaled {
  float fraction;
  int32_t exponent;
};

// e^x as fraction * 2^exponent, for a small x or a NaN.
inline Scaled scaled_exp(float x) {
  // Floats of this size are integers, so the addition rounds, and the low bits hold the result.
  constexpr float kRounder = 0x1.8p23F;
  const float shifted = x * std::numbers::log2e_v<float> + kRounder;
  const float n = shifted - kRounder;
  const float r = (x - n * kLn2High) - n * kLn2Low;
  const float rest =
      polynomial(r, 0.0013814558F, 0.00836873613F, 0.041668389F, 0.166665211F, 0.49999994F);
  return {1 + (r + r * r * rest),
          static_cast<int32_t>(std::bit_cast<uint32_t>(shifted) << 10) >> 10};
}

// For results that are normal numbers.
inline float moderate_exp(float x) {
  const Scaled y = scaled_exp(x);
  return y.fraction * power_of_two(y.exponent);
}

inline float exp(float x) {
  // Underflow is slow on some processors, and a masked softmax is full of it.
  const bool vanishes = x < -104;
  const Scaled y = scaled_exp(vanishes ? 0 : at_most(x, 89));
  // Two factors reach the subnormals and infinity.
  const int32_t half = y.exponent >> 1;
  const float result = y.fraction * power_of_two(half) * power_of_two(y.exponent - half);
  return vanishes ? 0 : result;
}

inline float log(float x) {
  using Limits = std::numeric_limits<float>;
  const bool subnormal = x < Limits::min();
  const auto bits = std::bit_cast<uint32_t>(x * (subnormal ? 0x1p23F : 1));
  // x = (1 + f) * 2^n, with 1 + f between the square roots of 1/2 and 2.
  constexpr auto kLeast = std::bit_cast<uint32_t>(std::numbers::sqrt2_v<float> / 2);
  const int32_t exponent = static_cast<int32_t>(bits - kLeast) >> kFractionBits;
  const float f =
      std::bit_cast<float>(bits - (static_cast<uint32_t>(exponent) << kFractionBits)) - 1;
  const auto n = static_cast<float>(exponent - (subnormal ? 23 : 0));
  // log(1 + f) = 2 atanh(s) = 2s + s * rest, and 2s = f - s * f.
  const float s = f / (2 + f);
  const float rest = s * s * polynomial(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
  const float finite = n * kLn2High + (f - (s * (f - rest) - n * kLn2Low));
  const float if_positive = x < Limits::infinity() ? finite : x;
  const float otherwise = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
  return x > 0 ? if_positive : otherwise;
}

inline float tanh(float x) {
  const float a = at_most(std::fabs(x), 10);
  const float near_zero = a + a * (a * a) *
                                  polynomial(a * a, -0.00571703678F, 0.0206505787F, -0.0537434965F,
                                             0.133314908F, -0.333332837F);
  const float far = 1 - 2 / (moderate_exp(a + a) + 1);
  return std::copysign(a < 0.625F ? near_zero : far, x);
}

inline float erf(float x) {
  const float a = at_most(std::fabs(x), 4);
  const float near_zero =
      a + a * polynomial(a * a, 7.8891193e-05F, -0.000802084105F, 0.00518953521F, -0.0268544443F,
                         0.112836003F, -0.37612626F, 0.128379166F);
  const float log_erfc = polynomial(a - 1, 0.000185574885F, -0.00182616641F, 0.00989089627F,
                                    -0.0415006913F, -0.84311831F, -2.6389668F, -1.84960556F);
  const float far = 1 - moderate_exp(log_erfc);
  return std::copysign(a < 1 ? near_zero : far, x);
}

}  // namespace plait::internal::float_math
