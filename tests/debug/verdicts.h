#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "plait/debug/values/compare.h"
#include "plait/tests/support/status.h"

namespace plait::test {

inline ::testing::AssertionResult passes(const absl::StatusOr<CheckResult>& verdict) {
  if (value_of(verdict).passed) return ::testing::AssertionSuccess() << verdict->text;
  return ::testing::AssertionFailure() << verdict->text;
}

// Whether the check has found a fault, and its text holds each of `parts`.
inline ::testing::AssertionResult finds(const absl::StatusOr<CheckResult>& verdict,
                                        const std::vector<std::string>& parts) {
  if (value_of(verdict).passed)
    return ::testing::AssertionFailure() << "it passes: " << verdict->text;
  for (const std::string& part : parts) {
    if (verdict->text.find(part) != std::string::npos) continue;
    return ::testing::AssertionFailure() << "'" << part << "' is not in: " << verdict->text;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace plait::test
