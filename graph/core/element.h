// Single elements: what a cast means, and how an element lies in memory.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "plait/graph/core/scalar.h"
#include "plait/graph/core/type.h"

namespace plait::internal {

inline constexpr std::array kAllDTypes = {f64, f32, f16, bf16, i64, i32, u32, u8, boolean, i16, i8};

// The type in which sums and composites of `dtype` are computed.
constexpr DType accumulator_type(DType dtype) { return is_half(dtype) ? f32 : dtype; }

// No device adds these atomically, and no library sums them over ranks.
constexpr bool is_narrow_integer(DType dtype) { return dtype == i16 || dtype == i8 || dtype == u8; }

// Rounds towards zero and saturates. NaN gives 0.
int64_t float_to_integer(double value, DType dtype);

// `value` as an element of `dtype`: floats round once, floats to integers as above, integers wrap.
Scalar convert(Scalar value, DType dtype);

// Whether `value` survives as a `dtype`: exactly for integers, and for floats without becoming
// infinite or zero.
bool fits(Scalar value, DType dtype);

Scalar read_element(const void* data, DType dtype, int64_t index);
void write_element(void* data, DType dtype, int64_t index, Scalar value);

// The shortest text that reads back to the same value. A float always shows that it is one.
std::string format_scalar(Scalar value);

}  // namespace plait::internal
