#include "plait/tests/support/closeness.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  const bool finite = std::isfinite(a) && std::isfinite(b);
  return finite ? std::abs(a - b) : std::numeric_limits<double>::infinity();
}

// Not every i64 is a double.
AssertionResult are_equal_integers(const Array& actual, const Array& expected) {
  const std::vector<int64_t> got = value_of(actual.to_vector<int64_t>());
  const std::vector<int64_t> wanted = value_of(expected.to_vector<int64_t>());
  const auto [left, right] = std::ranges::mismatch(got, wanted);
  if (left == got.end()) return AssertionSuccess();
  return AssertionFailure() << "element " << left - got.begin() << " of " << actual.type() << " is "
                            << *left << ", not " << *right;
}

template <class Compare>
AssertionResult compare_each(const Arrays& actual, const Arrays& expected, const Compare& compare) {
  if (actual.size() != expected.size()) {
    return AssertionFailure() << "there are " << actual.size() << " arrays, not "
                              << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const AssertionResult result = compare(actual[i], expected[i]);
    if (!result) return AssertionFailure() << "array " << i << ": " << result.message();
  }
  return AssertionSuccess();
}

}  // namespace

double largest_finite(const Array& array) {
  double largest = 0;
  for (const double value : values_of(array)) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

double epsilon_of(DType dtype) {
  if (dtype == f64) return 0x1p-52;
  if (dtype == f32) return 0x1p-23;
  if (dtype == f16) return 0x1p-10;
  return dtype == bf16 ? 0x1p-7 : 0;
}

double tolerance_of(DType dtype) { return (is_half(dtype) ? 4 : 128) * epsilon_of(dtype); }

AssertionResult is_within(const Array& actual, const Array& expected, double absolute,
                          double relative) {
  if (actual.type() != expected.type()) {
    return AssertionFailure() << "the type is " << actual.type() << ", not " << expected.type();
  }
  if (!is_float(actual.dtype())) return are_equal_integers(actual, expected);
  const std::vector<double> got = values_of(actual);
  const std::vector<double> wanted = values_of(expected);
  const auto allowed = [&](size_t i) {
    return absolute + (std::isfinite(wanted[i]) ? relative * std::abs(wanted[i]) : 0);
  };
  size_t wrong = 0;
  size_t worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double error = distance(got[i], wanted[i]);
    if (error <= allowed(i)) continue;
    if (wrong++ == 0 || error > distance(got[worst], wanted[worst])) worst = i;
  }
  if (wrong == 0) return AssertionSuccess();
  return AssertionFailure() << wrong << " elements of " << actual.type() << " are off. Element "
                            << worst << " is " << got[worst] << ", not within " << allowed(worst)
                            << " of " << wanted[worst];
}

AssertionResult is_close(const Array& actual, const Array& expected, const Closeness& closeness) {
  const double tolerance =
      std::max(tolerance_of(expected.dtype()), tolerance_of(closeness.computed_in.value_or(f64)));
  return is_within(actual, expected,
                   tolerance * std::max(closeness.scale, largest_finite(expected)));
}

AssertionResult is_close(const Arrays& actual, const Arrays& expected, const Closeness& closeness) {
  return compare_each(actual, expected,
                      [&](const Array& a, const Array& b) { return is_close(a, b, closeness); });
}

AssertionResult is_identical(const Array& actual, const Array& expected) {
  return is_within(actual, expected, 0);
}

AssertionResult is_identical(const Arrays& actual, const Arrays& expected) {
  return compare_each(actual, expected,
                      [](const Array& a, const Array& b) { return is_identical(a, b); });
}

}  // namespace plait::test
