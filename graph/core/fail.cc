#include "plait/graph/core/fail.h"

#include <new>
#include <string>

namespace plait::internal {

namespace {

absl::Status describe_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    // A thrown error must never turn into success.
    const bool has_code = error.code() != absl::StatusCode::kOk;
    return {has_code ? error.code() : absl::StatusCode::kUnknown, error.what()};
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  } catch (const std::exception& error) {
    return absl::UnknownError(absl::StrCat("an exception was thrown: ", error.what()));
  } catch (...) {
    return absl::UnknownError("an exception of unknown type was thrown");
  }
}

}  // namespace

absl::Status current_exception_status() {
  try {
    return describe_current_exception();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("");  // a status without a message needs no memory
  }
}

void throw_if_error(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()), status.code());
}

}  // namespace plait::internal
