#pragma once

#include <stdexcept>
#include <string>

#include "absl/status/status.h"

namespace plait {

// What an op throws inside a traced function. `capture` and the other entry points catch it and
// return it as a status.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message,
                 absl::StatusCode code = absl::StatusCode::kInvalidArgument)
      : std::runtime_error(message), code_(code) {}

  absl::StatusCode code() const { return code_; }

 private:
  absl::StatusCode code_;
};

namespace internal {

// Call only inside a catch block.
absl::Status current_exception_status();

}  // namespace internal
}  // namespace plait
