#pragma once

#include <gmock/gmock.h>

#include <string>

#include "plait/graph/core/error.h"

namespace plait::internal::cuda {

// Matches a function that throws an `Error` with this code and text.
inline auto fails_with(absl::StatusCode code, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::code, code),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace plait::internal::cuda
