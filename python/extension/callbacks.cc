#include "plait/python/extension/callbacks.h"

#include <memory>
#include <string_view>
#include <utility>

namespace plait::python {
namespace {

constexpr const char* kStandIn = "it raised this exception.";

// A pointer, since a thread may end after the interpreter has.
thread_local nb::python_error* pending = nullptr;

}  // namespace

void set_aside(nb::python_error& error) {
  const nb::gil_scoped_acquire acquire;
  const bool interrupts = !error.matches(PyExc_Exception);
  delete std::exchange(pending, new nb::python_error(std::move(error)));
  throw Error(kStandIn,
              interrupts ? absl::StatusCode::kCancelled : absl::StatusCode::kInvalidArgument);
}

void forget_what_was_set_aside() { delete std::exchange(pending, nullptr); }

void raise_what_was_set_aside(const Error& context) {
  const std::unique_ptr<nb::python_error> error(std::exchange(pending, nullptr));
  // A pattern that raises for some types does not apply to them, and the failure may be another.
  if (error == nullptr || std::string_view(context.what()).find(kStandIn) == std::string_view::npos)
    return;
  error->value().attr("add_note")(lenient_text(context.what()));
  throw std::move(*error);
}

}  // namespace plait::python
