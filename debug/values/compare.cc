#include "plait/debug/values/compare.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "plait/debug/values/mismatch.h"
#include "plait/debug/values/table.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/scanner.h"

namespace plait {
namespace internal {
namespace {

Allowance allowance_of(const CompareOptions& tolerance, DType a, DType b) {
  if (!tolerance.relative && !tolerance.absolute) {
    return {.relative = std::max(tolerance_of(a), tolerance_of(b)), .scale = Scale::element_or_one};
  }
  check_tolerance(tolerance.relative);
  check_tolerance(tolerance.absolute);
  return {tolerance.relative.value_or(0), tolerance.absolute.value_or(0), Scale::element};
}

std::optional<std::string> find_difference(const Array& actual, const Array& expected,
                                           const CompareOptions& tolerance) {
  const Allowance allowance = allowance_of(tolerance, actual.dtype(), expected.dtype());
  const bool is_exact =
      allowance.scale == Scale::element && allowance.relative + allowance.absolute == 0;
  const bool converts = !is_exact && is_float(actual.dtype()) == is_float(expected.dtype()) &&
                        is_integer(actual.dtype()) == is_integer(expected.dtype());
  if (actual.shape() != expected.shape() || (actual.dtype() != expected.dtype() && !converts)) {
    return absl::StrCat("It is ", to_string(actual.type()), ", not ", to_string(expected.type()),
                        ".");
  }
  std::optional<std::string> how = find_mismatch(on_host(actual), on_host(expected), allowance);
  if (how && is_float(expected.dtype())) {
    const double error = relative_error(actual, expected);
    if (std::isfinite(error) && error > 0)
      absl::StrAppendFormat(&*how, " In norm it is off by %.2g.", error);
  }
  return how;
}

}  // namespace
}  // namespace internal

absl::StatusOr<CheckResult> compare(const Array& actual, const Array& expected,
                                    const CompareOptions& tolerance) {
  return internal::guarded([&] {
    const std::optional<std::string> how = internal::find_difference(actual, expected, tolerance);
    return CheckResult{!how, how.value_or("The arrays agree.") + "\n"};
  });
}

absl::StatusOr<CheckResult> compare(const std::map<std::string, Array>& actual,
                                    const std::map<std::string, Array>& expected,
                                    const CompareOptions& tolerance) {
  return internal::guarded([&] {
    std::map<std::string, std::optional<std::string>> differences;
    for (const auto& [name, array] : actual) differences[name] = "It is not expected.";
    for (const auto& [name, array] : expected) {
      differences[name] = actual.contains(name)
                              ? internal::find_difference(actual.at(name), array, tolerance)
                              : "It is missing.";
    }
    std::string text;
    int64_t count = 0;
    for (const auto& [name, how] : differences) {
      if (!how) continue;
      absl::StrAppend(&text, internal::quote_if_needed(name), ": ", *how, "\n");
      ++count;
    }
    const std::string all = internal::counted(std::ssize(differences), "array");
    if (count == 0)
      return CheckResult{true, all + (differences.size() == 1 ? " agrees.\n" : " agree.\n")};
    return CheckResult{
        false, absl::StrCat(text, count, " of ", all, count == 1 ? " differs.\n" : " differ.\n")};
  });
}

}  // namespace plait
