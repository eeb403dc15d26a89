// The two 16-bit float formats. Narrowing rounds to the nearest value, ties to even.
// These run once an element in the CPU back end, so they are inline and free of branches.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace plait::internal {

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  return static_cast<uint16_t>(std::isnan(value) ? 0x7fc0U : rounded);
}

inline float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  // The multiplication moves the exponent's bias from 15 to 127, subnormals included.
  const auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  const uint32_t result = magnitude >= (0x7c00U << 13) ? magnitude | 0x7f800000U : finite;
  return std::bit_cast<float>(result | ((bits & 0x8000U) << 16));
}

inline uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  // Floats next to 0.5 are 2^-24 apart, as f16 subnormals are, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - (126U << 23);
  uint32_t result = magnitude < (113U << 23) ? subnormal : normal;
  result = magnitude >= (143U << 23) ? 0x7c00U : result;
  result = magnitude > 0x7f800000U ? 0x7e00U : result;
  return static_cast<uint16_t>(result | ((bits >> 16) & 0x8000U));
}

// Narrows to float so that a second rounding, to a half type, gives what a single rounding of
// `value` would: an inexact result gets an odd last bit, which can never look like a tie.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (!std::isfinite(nearest) || nearest == value || (bits & 1U) != 0) return nearest;
  bits += std::fabs(value) > std::fabs(nearest) ? 1U : ~0U;
  return std::bit_cast<float>(bits);
}

}  // namespace plait::internal
