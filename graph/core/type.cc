#include "plait/graph/core/type.h"

#include <array>
#include <ostream>

#include "absl/strings/str_cat.h"
#include "plait/graph/core/shape.h"

namespace plait {
namespace {

struct DTypeInfo {
  const char* name;
  int64_t size;
};

// In the order of the enum.
constexpr std::array<DTypeInfo, 9> kDTypeInfo = {{{"f64", 8},
                                                  {"f32", 4},
                                                  {"f16", 2},
                                                  {"bf16", 2},
                                                  {"i64", 8},
                                                  {"i32", 4},
                                                  {"u32", 4},
                                                  {"u8", 1},
                                                  {"bool", 1}}};

}  // namespace

int64_t size_of(DType dtype) { return kDTypeInfo.at(static_cast<size_t>(dtype)).size; }

DType promote_types(DType a, DType b) {
  if (a == b || b == boolean) return a;
  if (a == boolean) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  // f16 with bf16, or i32 with u32: neither holds the other.
  return is_float(a) ? f32 : i64;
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
