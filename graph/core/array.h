#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/device.h"
#include "plait/graph/core/type.h"

namespace plait {
namespace internal {

class Buffer;
struct ArrayAccess;

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, double>)
    return f64;
  else if constexpr (std::is_same_v<T, float>)
    return f32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return i64;
  else if constexpr (std::is_same_v<T, int32_t>)
    return i32;
  else if constexpr (std::is_same_v<T, int16_t>)
    return i16;
  else if constexpr (std::is_same_v<T, int8_t>)
    return i8;
  else if constexpr (std::is_same_v<T, uint32_t>)
    return u32;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return u8;
  else
    static_assert(sizeof(T) == 0, "use double, float, int8_t to int64_t, uint32_t or uint8_t");
}

}  // namespace internal

// Dense row-major data on a device. Copies of an Array share their data.
class Array {
 public:
  // An f32[0] on the CPU.
  Array();

  static absl::StatusOr<Array> zeros(const TensorType& type);

  // Copies `values` to a new array on the CPU, converting them as `cast` does. A number that an
  // integer type cannot hold is an error, where `cast` would wrap or saturate.
  template <class T>
  static absl::StatusOr<Array> from_values(const TensorType& type, const std::vector<T>& values) {
    return converted_from(type, internal::dtype_of<T>(), values.data(), values.size());
  }
  static absl::StatusOr<Array> from_values(const TensorType& type,
                                           std::initializer_list<double> values) {
    return converted_from(type, f64, values.begin(), values.size());
  }

  // Copies elements that already have the array's element type. A bool is one byte.
  static absl::StatusOr<Array> from_bytes(const TensorType& type, const void* data, size_t size);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  Device device() const;

  // The readers wait for the run that makes this array, and report its errors.

  // The elements, converted to T in the same way.
  template <class T>
  absl::StatusOr<std::vector<T>> to_vector() const {
    std::vector<T> values;
    absl::Status status =
        convert_into(internal::dtype_of<T>(), &values, [](void* vector, size_t count) -> void* {
          static_cast<std::vector<T>*>(vector)->resize(count);
          return static_cast<std::vector<T>*>(vector)->data();
        });
    if (!status.ok()) return status;
    return values;
  }
  absl::Status copy_to_bytes(void* data, size_t size) const;

  // A copy on the CPU that shares nothing, so it outlasts this array's donation.
  absl::StatusOr<Array> clone() const;

  // Overwrites the elements in place, for every Array that shares them.
  absl::Status copy_from(const Array& source);

 private:
  friend struct internal::ArrayAccess;
  using Allocate = void* (*)(void* context, size_t count);

  Array(TensorType type, std::shared_ptr<internal::Buffer> buffer)
      : type_(std::move(type)), buffer_(std::move(buffer)) {}

  static absl::StatusOr<Array> converted_from(const TensorType& type, DType source_dtype,
                                              const void* values, size_t count);
  absl::Status convert_into(DType target_dtype, void* context, Allocate allocate) const;

  TensorType type_;
  std::shared_ptr<internal::Buffer> buffer_;
};

}  // namespace plait
