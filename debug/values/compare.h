// Holding arrays to known ones. docs/debugging.md is the manual.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"

namespace plait {

// What a check found. A check that could not be made gives an error instead.
struct CheckResult {
  bool passed = true;
  std::string text;
};

// A float may be off by `absolute + relative * |expected|`. If neither is given, `relative` goes by
// the narrower type, and small elements count as 1, or as the largest one if that is less.
// Integers must be equal, and NaN equals NaN.
struct CompareOptions {
  std::optional<double> relative = std::nullopt;
  std::optional<double> absolute = std::nullopt;
};

// The shapes must be equal. So must the element types, unless both are floats or both integers and
// the tolerance is not 0.
absl::StatusOr<CheckResult> compare(const Array& actual, const Array& expected,
                                    const CompareOptions& tolerance = {});

// A name that only one side has is a difference.
absl::StatusOr<CheckResult> compare(const std::map<std::string, Array>& actual,
                                    const std::map<std::string, Array>& expected,
                                    const CompareOptions& tolerance = {});

}  // namespace plait
