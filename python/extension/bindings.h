// The parts of the module plait._core. python/plait/_core has its stubs.
#pragma once

#include <utility>

#include "plait/graph/fail.h"
#include "plait/python/extension/casters.h"

namespace plait::python {

void bind_arrays(nb::module_& core);
void bind_capture(nb::module_& core);
void bind_graph(nb::module_& core);
void bind_program(nb::module_& core);

void bind_elementwise_ops(nb::module_& ops);
void bind_layer_ops(nb::module_& ops);
void bind_reduction_ops(nb::module_& ops);
void bind_shape_ops(nb::module_& ops);

// The value of the StatusOr that `work` returns. Other Python threads run meanwhile.
template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release release;
  return internal::value_or_throw(work());
}

}  // namespace plait::python
