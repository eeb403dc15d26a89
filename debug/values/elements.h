// Looking at the elements of an array on the CPU.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/graph/core/array.h"

namespace plait::internal {

std::vector<double> reals_of(const Array& array);

// In order of gravity. Of arrays, the worst element's.
enum class Health : uint8_t { finite, infinite, nan };

Health health_of(double value);
Health health_of(const Array& array);
Health health_of(const std::vector<Array>& arrays);

// "[1,2]" for the element at `offset` in row-major order.
std::string format_position(const Shape& shape, int64_t offset);
// With enough digits to tell two values of its type apart.
std::string format_element(const Array& array, int64_t offset);

// The elements if they are few, and otherwise their range and mean, and how many are not finite.
std::string summarize_elements(const Array& array);

}  // namespace plait::internal
