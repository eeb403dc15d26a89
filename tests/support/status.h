// Statuses in tests.
#pragma once

#include <gtest/gtest.h>

#include <source_location>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace plait::test {

// Throws unless `status` is OK, which fails the test and ends it.
void require_ok(const absl::Status& status,
                std::source_location location = std::source_location::current());

template <class T>
T value_of(absl::StatusOr<T> result,
           std::source_location location = std::source_location::current()) {
  require_ok(result.status(), location);
  return *std::move(result);
}

// Whether `status` is an error whose message holds each of `parts`.
::testing::AssertionResult fails_with(const absl::Status& status,
                                      const std::vector<std::string_view>& parts);

}  // namespace plait::test
