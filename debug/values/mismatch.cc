#include "plait/debug/values/mismatch.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "plait/debug/values/elements.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// Below this, a type's numbers are evenly spaced, and a relative error means nothing.
double smallest_normal(DType dtype) {
  if (dtype == f64) return std::numeric_limits<double>::min();
  return dtype == f16 ? 0x1p-14 : std::numeric_limits<float>::min();
}

// By how much each element exceeds its allowance. Not every i64 is a double.
std::vector<double> excess_of(const Array& actual, const Array& expected,
                              const Allowance& allowance) {
  std::vector<double> excess(expected.type().num_elements());
  if (!is_float(expected.dtype())) {
    std::ranges::transform(value_or_throw(actual.to_vector<int64_t>()),
                           value_or_throw(expected.to_vector<int64_t>()), excess.begin(),
                           std::not_equal_to());
    return excess;
  }
  const double largest = std::max(largest_finite(expected), smallest_normal(expected.dtype()));
  double least_scale = allowance.scale == Scale::element ? 0 : largest;
  if (allowance.scale == Scale::element_or_one) least_scale = std::min(largest, 1.0);
  const auto excess_at = [&](double got, double wanted) {
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return 0.0;
    if (!std::isfinite(got) || !std::isfinite(wanted)) return HUGE_VAL;
    const double scale = std::max(std::abs(wanted), least_scale);
    return std::abs(got - wanted) - allowance.relative * scale - allowance.absolute;
  };
  std::ranges::transform(reals_of(actual), reals_of(expected), excess.begin(), excess_at);
  return excess;
}

}  // namespace

double epsilon_of(DType dtype) {
  if (!is_float(dtype)) return 0;
  if (is_half(dtype)) return dtype == f16 ? 0x1p-10 : 0x1p-7;
  return dtype == f32 ? 0x1p-23 : 0x1p-52;
}

double tolerance_of(DType dtype) { return epsilon_of(dtype) * (is_half(dtype) ? 4 : 128); }

void check_tolerance(std::optional<double> tolerance) {
  if (!tolerance || (std::isfinite(*tolerance) && *tolerance >= 0)) return;
  fail("a tolerance must be a number from 0, not ", *tolerance, ".");
}

double largest_finite(const Array& array) {
  double largest = 0;
  for (const double value : reals_of(array)) {
    if (std::isfinite(value) && std::abs(value) > largest) largest = std::abs(value);
  }
  return largest;
}

double relative_error(const Array& actual, const Array& expected) {
  const std::vector<double> got = reals_of(actual);
  const std::vector<double> wanted = reals_of(expected);
  double off = 0;
  double size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!std::isfinite(got[i]) || !std::isfinite(wanted[i])) continue;
    off += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    size += wanted[i] * wanted[i];
  }
  return std::sqrt(off / size);
}

std::optional<std::string> find_mismatch(const Array& actual, const Array& expected,
                                         const Allowance& allowance) {
  const std::vector<double> excess = excess_of(actual, expected, allowance);
  const auto count = std::ranges::count_if(excess, [](double value) { return value > 0; });
  if (count == 0) return std::nullopt;
  const int64_t worst = std::ranges::max_element(excess) - excess.begin();
  std::string text =
      absl::StrCat("Element ", format_position(expected.shape(), worst), " is ",
                   format_element(actual, worst), ", not ", format_element(expected, worst), ". ",
                   count, " of ", excess.size(), count == 1 ? " is" : " are", " off");
  if (is_float(expected.dtype()) && allowance.relative > 0) {
    absl::StrAppendFormat(&text, " at a tolerance of %.2g", allowance.relative);
  }
  return text + ".";
}

}  // namespace plait::internal
