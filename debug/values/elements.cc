#include "plait/debug/values/elements.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"

namespace plait::internal {
namespace {

constexpr int64_t kMaxListedElements = 8;

}  // namespace

std::vector<double> reals_of(const Array& array) {
  return value_or_throw(array.to_vector<double>());
}

Health health_of(double value) {
  if (std::isnan(value)) return Health::nan;
  return std::isinf(value) ? Health::infinite : Health::finite;
}

Health health_of(const Array& array) {
  Health worst = Health::finite;
  if (!is_float(array.dtype())) return worst;
  for (const double value : reals_of(array)) worst = std::max(worst, health_of(value));
  return worst;
}

Health health_of(const std::vector<Array>& arrays) {
  Health worst = Health::finite;
  for (const Array& array : arrays) worst = std::max(worst, health_of(array));
  return worst;
}

std::string format_position(const Shape& shape, int64_t offset) {
  Ints position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) {
    position[axis] = offset % shape[axis];
  }
  return bracketed(position);
}

std::string format_element(const Array& array, int64_t offset) {
  const Scalar value = read_element(data_of(array), array.dtype(), offset);
  if (!value.is_float() || array.dtype() == f64 || !std::isfinite(value.to_double())) {
    return format_scalar(value);
  }
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), static_cast<float>(value.to_double())).ptr};
}

std::string summarize_elements(const Array& array) {
  const int64_t count = array.type().num_elements();
  std::vector<std::string> parts;
  if (count <= kMaxListedElements) {
    for (int64_t i = 0; i < count; ++i) parts.push_back(format_element(array, i));
    return array.shape().empty() ? parts[0] : "[" + absl::StrJoin(parts, ", ") + "]";
  }
  std::vector<double> values = reals_of(array);
  const auto nans = std::erase_if(values, [](double value) { return std::isnan(value); });
  const auto infinities = std::erase_if(values, [](double value) { return std::isinf(value); });
  if (!values.empty()) {
    double mean = 0;
    for (const double value : values) mean += value / static_cast<double>(values.size());
    const auto [least, most] = std::ranges::minmax(values);
    parts.push_back(absl::StrFormat("min %g, mean %g, max %g", least, mean, most));
  }
  if (nans > 0) parts.push_back(absl::StrCat(nans, " NaN"));
  if (infinities > 0) parts.push_back(absl::StrCat(infinities, " infinite"));
  return absl::StrJoin(parts, ", ");
}

}  // namespace plait::internal
