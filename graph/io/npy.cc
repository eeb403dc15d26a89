#include "plait/graph/io/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "plait/graph/buffer.h"
#include "plait/graph/fail.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/shape.h"

namespace plait::internal {
namespace {

constexpr size_t kAlignment = 64;

struct TypeCode {
  DType dtype;
  const char* code;
};

constexpr std::array<TypeCode, 8> kTypeCodes = {{
    {f64, "f8"},
    {f32, "f4"},
    {f16, "f2"},
    {i64, "i8"},
    {i32, "i4"},
    {u32, "u4"},
    {u8, "u1"},
    {boolean, "b1"},
}};

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

[[noreturn]] void fail_on_type(const std::string& code) {
  if (code.starts_with('O')) fail("it holds pickled Python objects, and Plait does not run those.");
  if (code == "V2") {
    fail(
        "it has the element type V2, which may be bfloat16 but does not say so. Save it as "
        "safetensors, or as float32.");
  }
  std::string name = quote(code);
  if (int bytes = 0;
      code.size() > 1 && code.size() < 4 && absl::SimpleAtoi(code.substr(1), &bytes)) {
    for (const std::string kind : {"int", "uint", "float", "complex"}) {
      if (code[0] == kind[0]) name = absl::StrCat(kind, bytes * 8);
    }
  }
  if (code.starts_with('U') || code.starts_with('S')) name = "string";
  if (code.starts_with('M')) name = "datetime64";
  if (code.starts_with('m')) name = "timedelta64";
  fail("it has the element type ", name, ", which Plait lacks. Convert it with astype.");
}

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::set<std::string> keys;
    expect("{");
    list_until("}", [&] {
      const std::string key = string();
      expect(":");
      if (!keys.insert(key).second) fail_malformed();
      read_value(key);
    });
    skip_space();
    if (keys.size() != 3 || !rest_.empty()) fail_malformed();
    return header_;
  }

 private:
  void read_value(const std::string& key) {
    if (key == "descr") {
      read_type();
    } else if (key == "fortran_order") {
      header_.fortran_order = accept("True");
      if (!header_.fortran_order) expect("False");
    } else if (key == "shape") {
      expect("(");
      list_until(")", [&] { header_.type.shape.push_back(size()); });
    } else {
      fail_malformed();
    }
  }

  void read_type() {
    if (accept("[")) fail("it has a structured element type. Save each field as an array.");
    std::string code = string();
    header_.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.erase(0, 1);
    const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
    if (known == kTypeCodes.end()) fail_on_type(code);
    header_.type.dtype = known->dtype;
  }

  template <class ReadItem>
  void list_until(std::string_view end, const ReadItem& read_item) {
    while (!accept(end)) {
      read_item();
      if (!accept(",")) return expect(end);
    }
  }

  std::string string() {
    const char mark = accept("\"") ? '"' : '\'';
    if (mark == '\'') expect("'");
    const size_t end = rest_.find(mark);
    if (end == std::string_view::npos) fail_malformed();
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }

  int64_t size() {
    skip_space();
    const std::string digits(rest_.substr(0, rest_.find_first_not_of("0123456789")));
    int64_t value = 0;
    if (!absl::SimpleAtoi(digits, &value)) fail_malformed();
    rest_.remove_prefix(digits.size());
    accept("L");  // Python 2
    return value;
  }

  void skip_space() {
    while (!rest_.empty() && absl::ascii_isspace(rest_[0])) rest_.remove_prefix(1);
  }
  bool accept(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }
  void expect(std::string_view token) {
    if (!accept(token)) fail_malformed();
  }
  [[noreturn]] void fail_malformed() const {
    fail("its .npy header is malformed before ", quote(rest_.substr(0, 20)), ".");
  }

  std::string_view rest_;
  Header header_;
};

// Removes `count` bytes from the front of `bytes`, and returns them.
std::string_view take(std::string_view& bytes, size_t count) {
  if (bytes.size() < count) fail("it ends inside its header. The file is truncated.");
  const std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return front;
}

Header take_header(std::string_view& bytes) {
  if (take(bytes, kNpyMagic.size()) != kNpyMagic) fail("it is not in the .npy format.");
  const std::string_view version = take(bytes, 2);
  const int major = static_cast<uint8_t>(version[0]);
  if (major < 1 || major > 3 || version[1] != 0) {
    fail("it has .npy format version ", major, ".", static_cast<uint8_t>(version[1]),
         ", and Plait reads 1.0, 2.0 and 3.0.");
  }
  const std::string_view length_field = take(bytes, major == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  if (length > kMaxNpyHeaderBytes - kAlignment) {
    fail("its .npy header has ", length, " bytes, and must be under 1 MiB.");
  }
  return HeaderParser(take(bytes, length)).parse();
}

void check_data_size(const TensorType& type, uint64_t size) {
  check_shape(type.shape);
  if (std::cmp_not_equal(size, type.num_bytes())) {
    fail("its header says ", to_string(type), ", which is ", type.num_bytes(), " bytes, but ", size,
         " follow.", std::cmp_less(size, type.num_bytes()) ? " The file is truncated." : "");
  }
}

// The source has its first axis fastest, so count through it and keep track of the target.
void copy_from_fortran_order(std::string_view bytes, const TensorType& type, char* target) {
  const char* source = bytes.data();
  const int64_t size = size_of(type.dtype);
  const Ints strides = row_major_strides(type.shape);
  Ints index(type.rank());
  int64_t offset = 0;
  for (int64_t left = type.num_elements(); left > 0; --left, source += size) {
    std::memcpy(target + offset * size, source, size);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < type.shape[axis]) break;
      offset -= strides[axis] * type.shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

void check_npy_start(std::string_view start, uint64_t size) {
  std::string_view rest = start;
  const Header header = take_header(rest);
  check_data_size(header.type, size - (start.size() - rest.size()));
}

Array decode_npy(std::string_view bytes) {
  const auto [type, big_endian, fortran_order] = take_header(bytes);
  check_data_size(type, bytes.size());
  check_arrays_fit_memory(bytes.size());
  Array array = allocate_host_array(type);
  char* const begin = static_cast<char*>(data_of(array));
  char* const end = begin + bytes.size();
  if (fortran_order) {
    copy_from_fortran_order(bytes, type, begin);
  } else {
    std::ranges::copy(bytes, begin);
  }
  if (big_endian) {
    const int64_t size = size_of(type.dtype);
    for (char* element = begin; element != end; element += size) {
      std::reverse(element, element + size);
    }
  }
  if (type.dtype == boolean) {
    std::transform(begin, end, begin, [](char byte) { return static_cast<char>(byte != 0); });
  }
  return array;
}

std::string npy_header(const TensorType& type) {
  const auto* known = std::ranges::find(kTypeCodes, type.dtype, &TypeCode::dtype);
  if (known == kTypeCodes.end()) fail_internal("NumPy has no ", to_string(type.dtype), ".");
  std::string text =
      absl::StrCat("{'descr': '", size_of(type.dtype) == 1 ? "|" : "<", known->code,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
                   type.rank() == 1 ? "," : "", "), }");
  // Version 1.0, whose two bytes of length are enough for the highest rank.
  std::string header = std::string(kNpyMagic) + '\1' + '\0';
  while ((header.size() + 2 + text.size() + 1) % kAlignment != 0) text += ' ';
  text += '\n';
  header += static_cast<char>(text.size() & 0xff);
  header += static_cast<char>(text.size() >> 8);
  return header + text;
}

}  // namespace plait::internal
