#include "plait/graph/io/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kMaxHeaderBytes = size_t{1} << 20;

struct TypeCode {
  DType dtype;
  const char* code;
};

constexpr std::array<TypeCode, 10> kTypeCodes = {{
    {f64, "f8"},
    {f32, "f4"},
    {f16, "f2"},
    {i64, "i8"},
    {i32, "i4"},
    {i16, "i2"},
    {i8, "i1"},
    {u32, "u4"},
    {u8, "u1"},
    {boolean, "b1"},
}};

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

template <class... Pieces>
[[noreturn]] void refuse_type(const Pieces&... pieces) {
  fail_with(absl::StatusCode::kUnimplemented, pieces...);
}

[[noreturn]] void fail_on_type(const std::string& code) {
  if (code.starts_with('O')) {
    refuse_type("it holds pickled Python objects, and Plait does not run those.");
  }
  if (code == "V2") {
    refuse_type(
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
  refuse_type("it has the element type ", name, ", which Plait lacks. Convert it with astype.");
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
    if (accept("[")) refuse_type("it has a structured element type. Save each field as an array.");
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

// Leaves in `left` the bytes that follow the header.
Header read_header(uint64_t& left, const ReadNext& read) {
  const auto take = [&](size_t count) {
    if (left < count) fail("it ends inside its header. The file is truncated.");
    left -= count;
    std::string bytes(count, '\0');
    read(bytes.data(), count);
    return bytes;
  };
  if (take(kNpyMagic.size()) != kNpyMagic) fail("it is not in the .npy format.");
  const std::string version = take(2);
  const int major = static_cast<uint8_t>(version[0]);
  if (major < 1 || major > 3 || version[1] != 0) {
    fail("it has .npy format version ", major, ".", static_cast<uint8_t>(version[1]),
         ", and Plait reads 1.0, 2.0 and 3.0.");
  }
  const std::string length_field = take(major == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  if (length > kMaxHeaderBytes - kAlignment) {
    fail("its .npy header has ", length, " bytes, and must be under 1 MiB.");
  }
  return HeaderParser(take(length)).parse();
}

void check_data_size(const TensorType& type, uint64_t size) {
  check_shape(type.shape);
  if (std::cmp_not_equal(size, type.num_bytes())) {
    fail("its header says ", to_string(type), ", which is ", type.num_bytes(), " bytes, but ", size,
         " follow.", std::cmp_less(size, type.num_bytes()) ? " The file is truncated." : "");
  }
}

// The source has its first axis fastest, so count through it and keep track of the target.
void read_fortran_order(const ReadNext& read, const TensorType& type, char* target) {
  constexpr int64_t kChunkElements = 8192;
  std::string chunk;
  const char* source = chunk.data();
  const int64_t size = size_of(type.dtype);
  const Ints strides = row_major_strides(type.shape);
  Ints index(type.rank());
  int64_t offset = 0;
  for (int64_t left = type.num_elements(); left > 0; --left, source += size) {
    if (source == chunk.data() + chunk.size()) {
      chunk.resize(std::min(left, kChunkElements) * size);
      read(chunk.data(), chunk.size());
      source = chunk.data();
    }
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

Array decode_npy(uint64_t size, const ReadNext& read) {
  const auto [type, big_endian, fortran_order] = read_header(size, read);
  check_data_size(type, size);
  check_arrays_fit_memory(size);
  Array array = allocate_host_array(type);
  char* const begin = static_cast<char*>(data_of(array));
  char* const end = begin + size;
  if (fortran_order) {
    read_fortran_order(read, type, begin);
  } else {
    read(begin, size);
  }
  if (big_endian) {
    const int64_t width = size_of(type.dtype);
    for (char* element = begin; element != end; element += width) {
      std::reverse(element, element + width);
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
