#include "plait/python/extension/signals.h"

#include <unistd.h>

#include "plait/graph/core/interrupt.h"
#include "plait/python/extension/casters.h"

namespace plait::python {
namespace {

// Leaves the handler's exception set.
bool has_a_handler_raised() {
  if (gettid() != getpid()) return false;
  const nb::gil_scoped_acquire acquire;
  return PyErr_CheckSignals() != 0;
}

}  // namespace

void interruptibly(absl::FunctionRef<void()> work) {
  const internal::InterruptScope scope(has_a_handler_raised);
  try {
    const nb::gil_scoped_release release;
    work();
  } catch (...) {
    if (!scope.has_stopped()) throw;
  }
  if (scope.has_stopped()) throw nb::python_error();
}

}  // namespace plait::python
