// Arrays over the memory of PyTorch and NumPy, through DLPack.
#include <nanobind/ndarray.h>

#include <memory>

#include "plait/exec/memory.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/element.h"
#include "plait/python/extension/bindings.h"
#include "plait/python/extension/borrower.h"
#include "plait/python/extension/dlpack.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using internal::fail;
using internal::value_or_throw;
using Foreign = nb::ndarray<nb::ro>;

DType element_type(const Foreign& foreign, bool holds_bf16) {
  if (holds_bf16 && foreign.itemsize() == 2) return bf16;
  for (const DType dtype : internal::kAllDTypes) {
    if (foreign.dtype() == dlpack_type(dtype)) return dtype;
  }
  fail("Plait has no such element type.");
}

// NumPy cannot export bf16, so it comes as another type of two bytes, with `holds_bf16`.
Array borrow(nb::handle exporter, const std::optional<Stream>& stream, bool holds_bf16) {
  const auto foreign = std::make_shared<Foreign>();
  if (!nb::try_cast(exporter, *foreign, /*convert=*/false)) fail("it does not support DLPack.");
  const TensorType type{element_type(*foreign, holds_bf16),
                        {foreign->shape_ptr(), foreign->shape_ptr() + foreign->ndim()}};
  if (!is_row_major(type.shape, foreign->stride_ptr())) {
    fail("its elements are not dense and in row-major order.");
  }
  const std::optional<Device> device = device_of(foreign->device_type(), foreign->device_id());
  if (!device) fail("it is neither on the CPU nor on a CUDA device.");
  // Read-only memory comes only as an input, and no program donates its inputs.
  void* data = const_cast<void*>(foreign->data());
  return value_or_throw(wrap_memory(type, *device, data, foreign, stream.value_or(Stream())));
}

}  // namespace

void bind_arrays(nb::module_& core) {
  nb::class_<Stream>(core, "Stream")
      .def(
          "__init__",
          [](Stream* self, int index, uintptr_t handle) {
            new (self)
                Stream(value_or_throw(Stream::wrap(cuda(index), reinterpret_cast<void*>(handle))));
          },
          "index"_a, "handle"_a);
  nb::class_<Array>(core, "Array")
      .def("__repr__", [](const Array& self) { return to_string(self.type()); })
      .def("type",
           [](const Array& self) {
             return std::pair(to_string(self.dtype()), shape_tuple(self.shape()));
           })
      .def(
          "copy_from",
          [](Array& self, const Array& source) {
            internal::throw_if_error(self.copy_from(source));
          },
          "source"_a);
  core.def("borrow", borrow, "exporter"_a, "stream"_a = nb::none(), "holds_bf16"_a = false);
  nb::class_<Borrower>(core, "Borrower")
      .def(nb::init<std::optional<Stream>>(), "stream"_a = nb::none());
}

}  // namespace plait::python
