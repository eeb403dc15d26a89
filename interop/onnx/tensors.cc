#include "plait/interop/onnx/tensors.h"

#include <array>
#include <cstring>
#include <limits>

#include "absl/strings/numbers.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/io/safetensors.h"
#include "plait/graph/io/scanner.h"
#include "plait/interop/onnx/model.pb.h"
#include "plait/interop/onnx/refusal.h"

namespace plait::internal::onnx {
namespace {

struct ElementType {
  const char* name;
  std::optional<DType> dtype = std::nullopt;
};

// In the order of ONNX's numbers.
constexpr auto kElementTypes = std::to_array<ElementType>(
    {{"undefined"},      {"float", f32},    {"uint8", u8},      {"int8", i8},
     {"uint16"},         {"int16", i16},    {"int32", i32},     {"int64", i64},
     {"string"},         {"bool", boolean}, {"float16", f16},   {"double", f64},
     {"uint32", u32},    {"uint64"},        {"complex64"},      {"complex128"},
     {"bfloat16", bf16}, {"float8e4m3fn"},  {"float8e4m3fnuz"}, {"float8e5m2"},
     {"float8e5m2fnuz"}, {"uint4"},         {"int4"},           {"float4e2m1"},
     {"float8e8m0"},     {"uint2"},         {"int2"},           {"float6e2m3"},
     {"float6e3m2"}});

constexpr int kExternalLocation = 1;
// Tensors may share bytes, but a small model must not fill the memory by naming them over and over.
constexpr int64_t kMaxReadsOfAFile = 8;

bool is_listed(int64_t code) { return code >= 0 && code < std::ssize(kElementTypes); }

Array from_raw(const TensorType& type, const ByteSource& bytes) {
  if (std::cmp_not_equal(bytes.size(), type.num_bytes())) {
    fail("it has ", bytes.size(), " bytes, but ", to_string(type), " takes ", type.num_bytes(),
         ".");
  }
  return read_array(type, bytes);
}

// A field's numbers are as wide as the elements or wider, and hold the bits of half types.
template <class Element, class Field>
Array from_field(const TensorType& type, const Field& field) {
  if (field.size() != type.num_elements()) {
    fail("it has ", field.size(), " elements, but is ", to_string(type), ".");
  }
  const std::vector<Element> elements(field.begin(), field.end());
  return value_or_throw(Array::from_bytes(type, elements.data(), type.num_bytes()));
}

Array from_fields(const TensorType& type, const file::Tensor& tensor) {
  switch (type.dtype) {
    case f64:
      return from_field<double>(type, tensor.double_data());
    case f32:
      return from_field<float>(type, tensor.float_data());
    case i64:
      return from_field<int64_t>(type, tensor.int64_data());
    case i32:
      return from_field<int32_t>(type, tensor.int32_data());
    case u32:
      return from_field<uint32_t>(type, tensor.uint64_data());
    case i16:
    case f16:
    case bf16:
      return from_field<uint16_t>(type, tensor.int32_data());
    case i8:
    case u8:
    case boolean:
      break;
  }
  return from_field<uint8_t>(type, tensor.int32_data());
}

uint64_t byte_count(const file::Entry& entry) {
  uint64_t count = 0;
  if (!absl::SimpleAtoi(entry.value(), &count)) {
    fail("its external ", entry.key(), " is ", quote(entry.value()), ", not a number of bytes.");
  }
  return count;
}

}  // namespace

std::vector<std::string> TensorReader::external_files() const {
  return {files_.begin(), files_.end()};
}

std::optional<DType> find_dtype(int64_t code) {
  return is_listed(code) ? kElementTypes[code].dtype : std::nullopt;
}

std::string element_type_name(int64_t code) {
  return is_listed(code) ? kElementTypes[code].name : absl::StrCat("number ", code);
}

DType supported_dtype(int64_t code) {
  const std::optional<DType> dtype = find_dtype(code);
  if (!dtype) refuse("Plait has no element type ", element_type_name(code), ".");
  return *dtype;
}

const Array& TensorReader::read(const file::Tensor& tensor) {
  if (const auto known = arrays_.find(&tensor); known != arrays_.end()) return known->second;
  try {
    return arrays_.emplace(&tensor, decode(tensor)).first->second;
  } catch (const Error& error) {
    fail_with(error.code(), tensor.name().empty() ? "its tensor" : "the tensor ",
              tensor.name().empty() ? "" : quote(tensor.name()), ": ", error.what());
  }
}

Array TensorReader::decode(const file::Tensor& tensor) {
  const TensorType type = {supported_dtype(tensor.data_type()),
                           {tensor.dims().begin(), tensor.dims().end()}};
  check_shape(type.shape);
  if (tensor.has_segment()) refuse("it is stored in segments, which are not supported.");
  if (tensor.data_location() == kExternalLocation) return read_external(tensor, type);
  return tensor.has_raw_data() ? from_raw(type, tensor.raw_data()) : from_fields(type, tensor);
}

Array TensorReader::read_external(const file::Tensor& tensor, const TensorType& type) {
  std::string location;
  uint64_t offset = 0;
  uint64_t length = type.num_bytes();
  for (const file::Entry& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = byte_count(entry);
    if (entry.key() == "length") length = byte_count(entry);
  }
  if (location.empty()) fail("it is external, but names no file.");
  const ByteSource& bytes = external_file(location);
  if (offset > bytes.size() || length > bytes.size() - offset) {
    fail("it has ", length, " bytes from offset ", offset, " of ", quote(location),
         ", which has only ", bytes.size(), ".");
  }
  external_bytes_left_ -= static_cast<int64_t>(length);
  if (external_bytes_left_ < 0) {
    fail_beyond_limit("the model reads its external data more than ", kMaxReadsOfAFile,
                      " times over.");
  }
  return from_raw(type, bytes.slice(offset, length));
}

const ByteSource& TensorReader::external_file(const std::string& location) {
  if (model_path_.empty()) {
    fail("it is in the file ", quote(location), ", so the model must be read from a file too.");
  }
  const std::optional<std::string> path = resolve_beside(model_path_, location);
  if (!path) fail("its file ", quote(location), " must be in the model's own folder.");
  if (*path != open_path_) {
    open_file_ = ByteSource::open_regular(*path);
    open_path_ = *path;
  }
  if (files_.insert(*path).second) {
    external_bytes_left_ += kMaxReadsOfAFile * static_cast<int64_t>(open_file_.size());
  }
  return open_file_;
}

}  // namespace plait::internal::onnx
