// Inside the library a failure is an exception. `guarded` turns it into a status at the boundary.
#pragma once

#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "plait/graph/core/error.h"

namespace plait::internal {

template <class... Pieces>
[[noreturn]] void fail_with(absl::StatusCode code, const Pieces&... pieces) {
  throw Error(absl::StrCat(pieces...), code);
}

// The caller's input is wrong.
template <class... Pieces>
[[noreturn]] void fail(const Pieces&... pieces) {
  fail_with(absl::StatusCode::kInvalidArgument, pieces...);
}

// Plait itself is wrong.
template <class... Pieces>
[[noreturn]] void fail_internal(const Pieces&... pieces) {
  fail_with(absl::StatusCode::kInternal, "internal error in Plait: ", pieces...);
}

// Runs `body` and returns its result, or what it threw as a status.
template <class Body>
auto guarded(const Body& body) {
  using Value = std::invoke_result_t<Body>;
  using Result = std::conditional_t<std::is_void_v<Value>, absl::Status, absl::StatusOr<Value>>;
  try {
    if constexpr (std::is_void_v<Value>) {
      body();
      return Result();
    } else {
      return Result(body());
    }
  } catch (...) {
    return Result(current_exception_status());
  }
}

void throw_if_error(const absl::Status& status);

template <class Value>
Value value_or_throw(absl::StatusOr<Value> result) {
  throw_if_error(result.status());
  return *std::move(result);
}

}  // namespace plait::internal
