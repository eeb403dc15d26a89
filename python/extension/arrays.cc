// Arrays over the memory of PyTorch and NumPy, through DLPack.
#include <nanobind/ndarray.h>

#include <memory>

#include "plait/exec/memory.h"
#include "plait/exec/stream.h"
#include "plait/graph/core/element.h"
#include "plait/python/extension/bindings.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using internal::fail;
using internal::value_or_throw;
using Foreign = nb::ndarray<nb::ro>;

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_float(dtype) ? Code::Float : Code::Int;
  if (dtype == bf16) code = Code::Bfloat;
  if (dtype == u32 || dtype == u8) code = Code::UInt;
  if (dtype == boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType element_type(const Foreign& foreign, bool holds_bf16) {
  if (holds_bf16 && foreign.itemsize() == 2) return bf16;
  for (const DType dtype : internal::kAllDTypes) {
    if (foreign.dtype() == dlpack_type(dtype)) return dtype;
  }
  fail("Plait has no such element type.");
}

Device device_of(const Foreign& foreign) {
  switch (foreign.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return cpu();
    case nb::device::cuda::value:
      return cuda(foreign.device_id());
    default:
      fail("it is neither on the CPU nor on a CUDA device.");
  }
}

bool is_row_major(const Foreign& foreign) {
  int64_t dense_stride = 1;
  for (size_t axis = foreign.ndim(); axis-- > 0;) {
    if (foreign.shape(axis) > 1 && foreign.stride(axis) != dense_stride) return foreign.size() == 0;
    dense_stride *= foreign.shape_ptr()[axis];
  }
  return true;
}

// NumPy cannot export bf16, so it comes as another type of two bytes, with `holds_bf16`.
Array borrow(nb::handle exporter, const std::optional<Stream>& stream, bool holds_bf16,
             bool keeps_memory) {
  const auto foreign = std::make_shared<Foreign>();
  if (!nb::try_cast(exporter, *foreign, /*convert=*/false)) fail("it does not support DLPack.");
  if (!is_row_major(*foreign)) fail("its elements are not dense and in row-major order.");
  const TensorType type{element_type(*foreign, holds_bf16),
                        {foreign->shape_ptr(), foreign->shape_ptr() + foreign->ndim()}};
  // Read-only memory comes only as an input, and no program donates its inputs.
  void* data = const_cast<void*>(foreign->data());
  return value_or_throw(wrap_memory(type, device_of(*foreign), data,
                                    keeps_memory ? foreign : nullptr, stream.value_or(Stream())));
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
  nb::class_<Array>(core, "Array").def("__repr__", [](const Array& self) {
    return to_string(self.type());
  });
  core.def("borrow", borrow, "exporter"_a, "stream"_a = nb::none(), "holds_bf16"_a = false,
           "keeps_memory"_a = true);
}

}  // namespace plait::python
