// Python functions that the library calls. It turns every failure into a status, which has neither
// the type of an exception nor its traceback.
#pragma once

#include "plait/python/extension/bindings.h"

namespace plait::python {

// Call it in a catch block. It keeps the exception, and throws an Error in its place.
[[noreturn]] void set_aside(nb::python_error& error);
void forget_what_was_set_aside();
// Raises that exception with `context` as a note, if there is one.
void raise_what_was_set_aside(const Error& context);

// Around the call of a Python function.
template <class Call>
auto calling_python(const Call& call) {
  try {
    forget_what_was_set_aside();
    return call();
  } catch (nb::python_error& error) {
    set_aside(error);
  }
}

// `without_gil` for work that leads to such calls.
template <class Work>
auto with_callbacks(const Work& work) {
  forget_what_was_set_aside();
  try {
    return without_gil(work);
  } catch (const Error& error) {
    raise_what_was_set_aside(error);
    throw;
  }
}

}  // namespace plait::python
