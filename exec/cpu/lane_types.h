// How each element type lies in memory, and in the wider lanes in which the CPU computes with it.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "plait/graph/core/half.h"
#include "plait/graph/core/type.h"

namespace plait::internal {

constexpr DType lane_dtype(DType dtype) {
  if (is_float(dtype)) return dtype == f64 ? f64 : f32;
  return dtype == i64 || dtype == u32 ? i64 : i32;
}

// In the order of DType.
template <DType kType>
using Stored = std::tuple_element_t<static_cast<size_t>(kType),
                                    std::tuple<double, float, uint16_t, uint16_t, int64_t, int32_t,
                                               uint32_t, uint8_t, uint8_t, int16_t, int8_t>>;

template <DType kType>
using Lane = Stored<lane_dtype(kType)>;

using Truth = Lane<boolean>;

template <DType kType>
Lane<kType> to_lane(Stored<kType> element) {
  if constexpr (kType == f16) return f16_to_float(element);
  if constexpr (kType == bf16) return bf16_to_float(element);
  if constexpr (kType == boolean) return element != 0;
  return element;
}

// Rounds or wraps.
template <DType kType>
Stored<kType> to_stored(Lane<kType> lane) {
  if constexpr (kType == f16) return float_to_f16(lane);
  if constexpr (kType == bf16) return float_to_bf16(lane);
  return static_cast<Stored<kType>>(lane);
}

// Calls `visitor.operator()<dtype>()`.
template <class Visitor>
auto with_dtype(DType dtype, const Visitor& visitor) {
  if (dtype == f64) return visitor.template operator()<f64>();
  if (dtype == f32) return visitor.template operator()<f32>();
  if (dtype == f16) return visitor.template operator()<f16>();
  if (dtype == bf16) return visitor.template operator()<bf16>();
  if (dtype == i64) return visitor.template operator()<i64>();
  if (dtype == i32) return visitor.template operator()<i32>();
  if (dtype == i16) return visitor.template operator()<i16>();
  if (dtype == i8) return visitor.template operator()<i8>();
  if (dtype == u32) return visitor.template operator()<u32>();
  if (dtype == u8) return visitor.template operator()<u8>();
  return visitor.template operator()<boolean>();
}

// Calls `visitor.operator()<Lane<dtype>>()`.
template <class Visitor>
auto with_lane_type(DType dtype, const Visitor& visitor) {
  return with_dtype(dtype, [&]<DType kType> { return visitor.template operator()<Lane<kType>>(); });
}

}  // namespace plait::internal
