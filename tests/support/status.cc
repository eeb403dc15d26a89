#include "plait/tests/support/status.h"

#include <stdexcept>
#include <string>

namespace plait::test {

void require_ok(const absl::Status& status, std::source_location location) {
  if (status.ok()) return;
  throw std::runtime_error(std::string(location.file_name()) + ":" +
                           std::to_string(location.line()) + ": " + status.ToString());
}

::testing::AssertionResult fails_with(const absl::Status& status,
                                      const std::vector<std::string_view>& parts) {
  if (status.ok()) return ::testing::AssertionFailure() << "there was no error";
  const std::string message(status.message());
  for (const std::string_view part : parts) {
    if (message.find(part) == std::string::npos) {
      return ::testing::AssertionFailure() << "\"" << part << "\" is not in: " << message;
    }
  }
  return ::testing::AssertionSuccess() << message;
}

}  // namespace plait::test
