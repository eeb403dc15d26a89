// What DLPack says of a tensor, in Plait's terms.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <span>

#include "plait/graph/core/device.h"
#include "plait/graph/core/type.h"

namespace plait::python {

inline nanobind::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nanobind::dlpack::dtype_code;
  Code code = is_float(dtype) ? Code::Float : Code::Int;
  if (dtype == bf16) code = Code::Bfloat;
  if (dtype == u32 || dtype == u8) code = Code::UInt;
  if (dtype == boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

inline std::optional<Device> device_of(int32_t dlpack_device_type, int32_t index) {
  switch (dlpack_device_type) {
    case nanobind::device::cpu::value:
    case nanobind::device::cuda_host::value:
      return cpu();
    case nanobind::device::cuda::value:
      return cuda(index);
    default:
      return std::nullopt;
  }
}

inline bool is_row_major(std::span<const int64_t> shape, const int64_t* strides) {
  int64_t dense_stride = 1;
  bool is_dense = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && strides[axis] != dense_stride) is_dense = false;
    dense_stride *= shape[axis];
  }
  return is_dense || dense_stride == 0;
}

}  // namespace plait::python
