// Offers the C++ op functions to Python, so that an importer records what a C++ user would.
#pragma once

#include "plait/python/extension/casters.h"
#include "plait/trace/trace.h"

namespace plait::python {

// The innermost line of Python that is not the package's own.
internal::Provenance callers_line();

// While it lives, nodes and errors get `name`, and the line and scope given to `set_origin`.
// Without those it is a user's own call, from the line that Python is at.
class PythonCall {
 public:
  explicit PythonCall(const char* name);
  PythonCall(const PythonCall&) = delete;
  PythonCall& operator=(const PythonCall&) = delete;
  ~PythonCall();

 private:
  std::optional<internal::Call> users_call_;
};

class OpBinder {
 public:
  explicit OpBinder(nb::module_& ops) : ops_(ops) {}

  // Functions of one signature share their glue, which keeps the build short.
  template <class Result, class... Parameters, class... Names>
  void operator()(const char* name, Result (*op)(Parameters...), const Names&... names) const {
    ops_.def(
        name,
        [name, op](Parameters... arguments) {
          const PythonCall call(name);
          return op(std::move(arguments)...);
        },
        names...);
  }

 private:
  nb::module_& ops_;
};

}  // namespace plait::python
