// Long calls, during which other Python threads run and Ctrl-C is seen.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "plait/graph/core/fail.h"

namespace plait::python {

// Calls `work` without the GIL. On the main thread, signal handlers run meanwhile, and what one
// raises ends the work.
void interruptibly(absl::FunctionRef<void()> work);

// The same, for the value of the StatusOr that `work` returns.
template <class Work>
auto without_gil(const Work& work) {
  std::optional<decltype(internal::value_or_throw(work()))> result;
  interruptibly([&] { result.emplace(internal::value_or_throw(work())); });
  return std::move(result).value();
}

}  // namespace plait::python
