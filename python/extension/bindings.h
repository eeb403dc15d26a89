// The parts of the module plait._core. python/plait/_core has its stubs.
#pragma once

#include <string>
#include <utility>

#include "plait/graph/core/device.h"
#include "plait/graph/core/fail.h"
#include "plait/python/extension/casters.h"
#include "plait/python/extension/signals.h"

namespace plait::python {

Device device_named(const std::string& kind, int index);

void bind_arrays(nb::module_& core);
void bind_capture(nb::module_& core);
void bind_communicator(nb::module_& core);
void bind_debug(nb::module_& core);
void bind_dim(nb::module_& core);
void bind_graph(nb::module_& core);
void bind_passes(nb::module_& core);
void bind_program(nb::module_& core);
void bind_tensor(nb::module_& core);
void bind_views(nb::module_& core);

void bind_table_ops(nb::module_& core, nb::module_& ops);
void bind_complex_ops(nb::module_& core, nb::module_& ops);
void bind_elementwise_ops(nb::module_& ops);
void bind_layer_ops(nb::module_& ops);
void bind_linalg_ops(nb::module_& ops);
void bind_reduction_ops(nb::module_& ops);
void bind_segment_ops(nb::module_& ops);
void bind_shape_ops(nb::module_& ops);

}  // namespace plait::python
