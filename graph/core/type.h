// Element types and shapes.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace plait {

enum class DType : uint8_t { f64, f32, f16, bf16, i64, i32, u32, u8, boolean, i16, i8 };

inline constexpr DType f64 = DType::f64;
inline constexpr DType f32 = DType::f32;
inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType i64 = DType::i64;
inline constexpr DType i32 = DType::i32;
inline constexpr DType i16 = DType::i16;
inline constexpr DType i8 = DType::i8;
inline constexpr DType u32 = DType::u32;
inline constexpr DType u8 = DType::u8;
inline constexpr DType boolean = DType::boolean;

constexpr bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }
constexpr bool is_float(DType dtype) { return dtype == f64 || dtype == f32 || is_half(dtype); }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != boolean; }

constexpr bool is_unsigned(DType dtype) { return dtype == u32 || dtype == u8; }

// Bytes an element.
int64_t size_of(DType dtype);

// The type in which an op on `a` and `b` runs. docs/types.md has the table.
DType promote_types(DType a, DType b);

// In a graph, an element may be the code of a named size: see dim.h.
using Shape = std::vector<int64_t>;

struct TensorType {
  DType dtype = f32;
  Shape shape = {};

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t num_elements() const;
  int64_t num_bytes() const { return num_elements() * size_of(dtype); }

  bool operator==(const TensorType&) const = default;
};

std::string to_string(DType dtype);             // "f32", "bool"
std::string to_string(const TensorType& type);  // "f32[2,3]"

std::ostream& operator<<(std::ostream& out, DType dtype);
std::ostream& operator<<(std::ostream& out, const TensorType& type);

}  // namespace plait
