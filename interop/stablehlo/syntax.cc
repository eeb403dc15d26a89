#include "plait/interop/stablehlo/syntax.h"

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"

namespace plait::internal::stablehlo {

std::string type_text(const TensorType& type) {
  std::string text = "tensor<";
  for (const int64_t size : type.shape) absl::StrAppend(&text, size, "x");
  if (type.dtype == boolean) return text + "i1>";
  if (type.dtype == u32) return text + "ui32>";
  if (type.dtype == u8) return text + "ui8>";
  return text + to_string(type.dtype) + ">";
}

std::string type_list(const Types& types) {
  return absl::StrJoin(types, ", ",
                       [](std::string* out, const TensorType& type) { *out += type_text(type); });
}

std::string string_text(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (absl::ascii_isprint(byte) && letter != '"' && letter != '\\') {
      result += letter;
    } else {
      absl::StrAppend(&result, "\\", absl::Hex(byte, absl::kZeroPad2));
    }
  }
  return result + "\"";
}

std::string list(const Ints& values) { return absl::StrCat("[", absl::StrJoin(values, ", "), "]"); }

std::string dense_array(const Ints& values) {
  return absl::StrCat("array<i64", values.empty() ? "" : ": ", absl::StrJoin(values, ", "), ">");
}

std::string element_text(Scalar value, DType dtype) {
  const Scalar element = convert(value, dtype);
  if (!is_float(dtype)) return format_scalar(element);
  if (!std::isfinite(element.to_double())) {
    uint64_t bits = 0;
    write_element(&bits, dtype, 0, element);
    return absl::StrCat("0x", absl::Hex(bits));
  }
  // MLIR reads a double and narrows it, and takes a number without a point for an integer.
  std::array<char, 32> digits{};
  std::string text(digits.begin(),
                   std::to_chars(digits.begin(), digits.end(), element.to_double()).ptr);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string elements_text(const Array& array) {
  const absl::string_view bytes(static_cast<const char*>(data_of(array)), array.type().num_bytes());
  return absl::StrCat("\"0x", absl::BytesToHexString(bytes), "\"");
}

}  // namespace plait::internal::stablehlo
