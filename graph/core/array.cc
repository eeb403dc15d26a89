#include "plait/graph/core/array.h"

#include <cmath>
#include <cstring>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"

namespace plait {
namespace {

using internal::ArrayAccess;
using internal::fail;
using internal::guarded;

// A float may lose its fraction.
bool is_in_range(Scalar value, DType dtype) {
  if (!is_integer(dtype)) return true;
  if (!value.is_float()) return internal::fits(value, dtype);
  const double whole = std::trunc(value.to_double());
  return whole < 0x1p63 && internal::fits(whole, dtype);
}

void convert_elements(const char* call, const void* source, DType from, void* target, DType to,
                      int64_t count) {
  if (count == 0) return;
  // Bools take the slow way, which turns every non-zero byte into 1.
  if (from == to && to != boolean) {
    std::memcpy(target, source, count * size_of(to));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const Scalar value = internal::read_element(source, from, i);
    if (!is_in_range(value, to)) {
      fail(call, ": element ", i, " is ", internal::format_scalar(value),
           ", which does not fit in ", to_string(to), ".");
    }
    internal::write_element(target, to, i, value);
  }
}

void check_byte_count(const char* call, const TensorType& type, size_t size) {
  internal::check_shape(type.shape);
  if (std::cmp_not_equal(size, type.num_bytes())) {
    fail(call, ": ", to_string(type), " has ", type.num_bytes(), " bytes, not ", size, ".");
  }
}

}  // namespace

Array::Array() : Array({f32, {0}}, internal::allocate_host_buffer(0)) {}

absl::StatusOr<Array> Array::zeros(const TensorType& type) {
  return guarded([&] {
    Array array = internal::allocate_host_array(type);
    std::memset(internal::data_of(array), 0, type.num_bytes());
    return array;
  });
}

absl::StatusOr<Array> Array::from_bytes(const TensorType& type, const void* data, size_t size) {
  absl::Status fits = guarded([&] { check_byte_count("Array::from_bytes", type, size); });
  if (!fits.ok()) return fits;
  return converted_from(type, type.dtype, data, type.num_elements());
}

absl::StatusOr<Array> Array::converted_from(const TensorType& type, DType source_dtype,
                                            const void* values, size_t count) {
  return guarded([&] {
    internal::check_shape(type.shape);
    if (std::cmp_not_equal(count, type.num_elements())) {
      fail("Array::from_values: ", to_string(type), " has ", type.num_elements(), " elements, not ",
           count, ".");
    }
    if (values == nullptr && count > 0) fail("Array::from_bytes: the data pointer is null.");
    Array array = internal::allocate_host_array(type);
    convert_elements("Array::from_values", values, source_dtype, internal::data_of(array),
                     type.dtype, type.num_elements());
    return array;
  });
}

Device Array::device() const { return buffer_ == nullptr ? cpu() : buffer_->device(); }

absl::Status Array::convert_into(DType target_dtype, void* context, Allocate allocate) const {
  return guarded([&] {
    const int64_t count = type_.num_elements();
    void* target = allocate(context, count);
    if (target_dtype == dtype()) {
      ArrayAccess::buffer(*this).read(target, type_.num_bytes());
    } else {
      const Array host = internal::on_host(*this);
      convert_elements("Array::to_vector", internal::data_of(host), dtype(), target, target_dtype,
                       count);
    }
  });
}

absl::Status Array::copy_to_bytes(void* data, size_t size) const {
  return guarded([&] {
    check_byte_count("Array::copy_to_bytes", type_, size);
    if (data == nullptr && size > 0) fail("Array::copy_to_bytes: the data pointer is null.");
    ArrayAccess::buffer(*this).read(data, size);
  });
}

absl::StatusOr<Array> Array::clone() const {
  return guarded([&] { return internal::copy_to_host(*this); });
}

absl::Status Array::copy_from(const Array& source) {
  return guarded([&] {
    if (source.type() != type_) {
      fail("Array::copy_from: cannot overwrite ", to_string(type_), " with ",
           to_string(source.type()), ".");
    }
    const Array host = internal::on_host(source);
    ArrayAccess::buffer(*this).write(internal::data_of(host), type_.num_bytes());
  });
}

}  // namespace plait
