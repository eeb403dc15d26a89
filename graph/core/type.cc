#include "plait/graph/core/type.h"

#include <array>
#include <ostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plait/graph/core/shape.h"

namespace plait {
namespace {

struct DTypeInfo {
  const char* name;
  int64_t size;
};

// In the order of the enum.
constexpr auto kDTypeInfo = std::to_array<DTypeInfo>({{"f64", 8},
                                                      {"f32", 4},
                                                      {"f16", 2},
                                                      {"bf16", 2},
                                                      {"i64", 8},
                                                      {"i32", 4},
                                                      {"u32", 4},
                                                      {"u8", 1},
                                                      {"bool", 1},
                                                      {"i16", 2},
                                                      {"i8", 1}});

}  // namespace

int64_t size_of(DType dtype) { return kDTypeInfo.at(static_cast<size_t>(dtype)).size; }

DType promote_types(DType a, DType b) {
  if (a == b || b == boolean) return a;
  if (a == boolean) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (is_unsigned(a) != is_unsigned(b)) {
    const auto [natural, other] = is_unsigned(a) ? std::pair(a, b) : std::pair(b, a);
    if (size_of(other) > size_of(natural)) return other;
    return natural == u8 ? i16 : i64;
  }
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return f32;  // Neither of f16 and bf16 holds the other.
}

int64_t TensorType::num_elements() const { return internal::product(shape); }

std::string to_string(DType dtype) { return kDTypeInfo.at(static_cast<size_t>(dtype)).name; }

std::string to_string(const TensorType& type) {
  return absl::StrCat(to_string(type.dtype), internal::bracketed(type.shape));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

std::ostream& operator<<(std::ostream& out, const TensorType& type) {
  return out << to_string(type);
}

}  // namespace plait
