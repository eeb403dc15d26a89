#include "plait/graph/core/element.h"

#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "plait/graph/core/dim.h"
#include "plait/graph/core/half.h"

namespace plait::internal {
namespace {

template <class T>
T load(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

template <class T>
int64_t saturate(double value) {
  if (value <= static_cast<double>(std::numeric_limits<T>::min())) {
    return std::numeric_limits<T>::min();
  }
  if (value >= static_cast<double>(std::numeric_limits<T>::max())) {
    return std::numeric_limits<T>::max();
  }
  return static_cast<int64_t>(value);
}

int64_t to_integer(Scalar value, DType dtype) {
  if (value.is_float()) return float_to_integer(value.to_double(), dtype);
  return value.is_bool() ? std::get<bool>(value.value()) : std::get<int64_t>(value.value());
}

}  // namespace

int64_t float_to_integer(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  if (dtype == i32) return saturate<int32_t>(value);
  if (dtype == i16) return saturate<int16_t>(value);
  if (dtype == i8) return saturate<int8_t>(value);
  if (dtype == u32) return saturate<uint32_t>(value);
  if (dtype == u8) return saturate<uint8_t>(value);
  return saturate<int64_t>(value);
}

Scalar convert(Scalar value, DType dtype) {
  int64_t cell = 0;
  write_element(&cell, dtype, 0, value);
  return read_element(&cell, dtype, 0);
}

bool fits(Scalar value, DType dtype) {
  const double before = value.to_double();
  const double after = convert(value, dtype).to_double();
  if (!is_float(dtype)) return before == after;
  return std::isfinite(before) == std::isfinite(after) && (before == 0) == (after == 0);
}

Scalar read_element(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case f64:
      return load<double>(data, index);
    case f32:
      return load<float>(data, index);
    case f16:
      return f16_to_float(load<uint16_t>(data, index));
    case bf16:
      return bf16_to_float(load<uint16_t>(data, index));
    case i64:
      return load<int64_t>(data, index);
    case i32:
      return load<int32_t>(data, index);
    case i16:
      return load<int16_t>(data, index);
    case i8:
      return load<int8_t>(data, index);
    case u32:
      return load<uint32_t>(data, index);
    case u8:
      return load<uint8_t>(data, index);
    case boolean:
      break;
  }
  return load<uint8_t>(data, index) != 0;
}

void write_element(void* data, DType dtype, int64_t index, Scalar value) {
  switch (dtype) {
    case f64:
      store(data, index, value.to_double());
      break;
    case f32:
      store(data, index, std::visit([](auto v) { return static_cast<float>(v); }, value.value()));
      break;
    case f16:
      store(data, index, float_to_f16(round_to_odd(value.to_double())));
      break;
    case bf16:
      store(data, index, float_to_bf16(round_to_odd(value.to_double())));
      break;
    case i64:
      store(data, index, to_integer(value, dtype));
      break;
    case i32:
    case u32:
      store(data, index, static_cast<uint32_t>(to_integer(value, dtype)));
      break;
    case i16:
      store(data, index, static_cast<uint16_t>(to_integer(value, dtype)));
      break;
    case i8:
    case u8:
      store(data, index, static_cast<uint8_t>(to_integer(value, dtype)));
      break;
    case boolean:
      store(data, index, static_cast<uint8_t>(value.to_double() != 0));
      break;
  }
}

std::string format_scalar(Scalar value) {
  if (value.is_bool()) return std::get<bool>(value.value()) ? "true" : "false";
  if (!value.is_float()) return to_string(Dim(std::get<int64_t>(value.value())));
  if (std::isnan(value.to_double())) return "nan";
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value.to_double()).ptr;
  const std::string text(digits.begin(), end);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

}  // namespace plait::internal
