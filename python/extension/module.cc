#include <exception>

#include "plait/exec/devices.h"
#include "plait/exec/program.h"
#include "plait/python/extension/bindings.h"
#include "plait/rewrite/training/secure_noise.h"
#include "plait/version.h"

namespace plait::python {
namespace {

void raise_as_plait_error(const std::exception_ptr& exception, void* error_class) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyErr_SetObject(static_cast<PyObject*>(error_class), lenient_text(error.what()).ptr());
  }
}

void bind_build(nb::module_& core) {
  const nb::call_guard<nb::gil_scoped_release> released;
  core.def("version", [] { return kVersion; });
  core.def(
      "make_secure_key",
      [](std::optional<uint64_t> seed) { return internal::value_or_throw(make_secure_key(seed)); },
      nb::arg("seed").none());
  core.def(
      "poisson_batch",
      [](int64_t examples, double rate, const Array& key) {
        return internal::value_or_throw(poisson_batch(examples, rate, key));
      },
      nb::arg("examples"), nb::arg("rate"), nb::arg("key"));
  core.def("cuda_version", cuda_version);
  core.def("gpu_count", gpu_count, released);
  core.def(
      "check_gpu", [](int index) { internal::throw_if_error(check_device(cuda(index))); },
      nb::arg("index"), released);
}

void bind_core(nb::module_& core) {
  // PyTorch's caches hold programs beyond the end of the interpreter.
  nb::set_leak_warnings(false);
  nb::object error_class = nb::module_::import_("plait._error").attr("Error");
  nb::register_exception_translator(raise_as_plait_error, error_class.release().ptr());

  bind_build(core);
  bind_dim(core);
  bind_arrays(core);
  bind_graph(core);
  bind_views(core);
  bind_communicator(core);
  bind_program(core);
  bind_tensor(core);
  bind_capture(core);
  bind_passes(core);
  bind_debug(core);

  nb::module_ ops = core.def_submodule("ops");
  bind_table_ops(core, ops);
  bind_complex_ops(core, ops);
  bind_elementwise_ops(ops);
  bind_layer_ops(ops);
  bind_linalg_ops(ops);
  bind_reduction_ops(ops);
  bind_segment_ops(ops);
  bind_shape_ops(ops);
}

}  // namespace
}  // namespace plait::python

NB_MODULE(_core, core) { plait::python::bind_core(core); }  // NOLINT: nanobind's code
