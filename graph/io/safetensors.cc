#include "plait/graph/io/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"
#include "plait/graph/buffer.h"
#include "plait/graph/element.h"
#include "plait/graph/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/json_document.h"
#include "plait/graph/io/json_value.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/shape.h"

namespace plait::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "the file formats are little-endian");

using Json = nlohmann::json;

constexpr size_t kAlignment = 64;
constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxHeaderDepth = 64;  // Tensors need 3. The rest is for others' metadata.

std::string dtype_name(DType dtype) { return absl::AsciiStrToUpper(to_string(dtype)); }

class MappedBuffer final : public Buffer {
 public:
  MappedBuffer(std::shared_ptr<const MappedFile> file, std::string_view bytes, DType dtype)
      : file_(std::move(file)), bytes_(bytes), dtype_(dtype) {}

  void* data() const override {
    std::call_once(prepared_, [this] { prepare(); });
    return copy_ != nullptr ? copy_->data() : const_cast<char*>(bytes_.data());
  }

  void write(const void*, size_t) override { fail("an Array that maps a file is read-only."); }

 private:
  // Kernels need aligned elements and bools that are 0 or 1, and other writers promise neither.
  void prepare() const {
    if (dtype_ == boolean) {
      copy_ = allocate_host_buffer(bytes_.size());
      std::ranges::transform(bytes_, static_cast<bool*>(copy_->data()),
                             [](char byte) { return byte != 0; });
    } else if (reinterpret_cast<uintptr_t>(bytes_.data()) % size_of(dtype_) != 0) {
      copy_ = allocate_host_buffer(bytes_.size());
      copy_->write(bytes_.data(), bytes_.size());
    }
  }

  std::shared_ptr<const MappedFile> file_;
  std::string_view bytes_;
  DType dtype_;
  mutable std::once_flag prepared_;
  mutable std::shared_ptr<Buffer> copy_;
};

Ints read_sizes(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) fail("has no list '", key, "'.");
  Ints sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) {
      fail("has something other than a size in '", key, "'.");
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

DType read_dtype(const Json& entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) fail("has no element type.");
  const auto& name = field->get_ref<const std::string&>();
  const auto* dtype = std::ranges::find(kAllDTypes, name, dtype_name);
  if (dtype == kAllDTypes.end())
    fail("has the element type ", quote_if_needed(name), ", which Plait lacks.");
  return *dtype;
}

struct StoredTensor {
  std::string name;
  TensorType type;
  std::string_view bytes;
};

StoredTensor read_tensor(const std::string& name, const Json& entry, std::string_view data) {
  const TensorType type{read_dtype(entry), read_sizes(entry, "shape")};
  check_shape(type.shape);
  const Ints offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != type.num_bytes()) {
    fail("has the offsets ", bracketed(offsets), ", which do not fit ", to_string(type), ".");
  }
  if (offsets[1] > std::ssize(data)) fail("ends after the file does. The file is truncated.");
  return {name, type, data.substr(offsets[0], type.num_bytes())};
}

uint64_t header_length(std::string_view bytes) {
  uint64_t length = UINT64_MAX;
  if (bytes.size() >= kLengthBytes) std::memcpy(&length, bytes.data(), kLengthBytes);
  return length;
}

std::vector<StoredTensor> read_header(std::string_view bytes) {
  const uint64_t length = header_length(bytes);
  if (length > kMaxHeaderBytes || kLengthBytes + length > bytes.size()) {
    fail("it is truncated, or is not a safetensors file.");
  }
  JsonDocument header;
  const std::optional<JsonFault> fault = header.parse(
      bytes.substr(kLengthBytes, length), {.max_depth = kMaxHeaderDepth, .allow_comments = false});
  if (fault && fault->kind == JsonFault::Kind::repeated_key) {
    fail("its header has ", quote(fault->detail), " twice.");
  }
  if (fault && fault->kind == JsonFault::Kind::too_deep) {
    fail("its header nests more than ", kMaxHeaderDepth, " deep.");
  }
  const Json& entries = header.root();
  if (fault || !entries.is_object()) fail("it is not a safetensors file: it has no JSON header.");

  std::vector<StoredTensor> tensors;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry.key() == kSafetensorsMetadata) continue;
    try {
      tensors.push_back(read_tensor(entry.key(), *entry, bytes.substr(kLengthBytes + length)));
    } catch (const Error& error) {
      fail("tensor ", quote(entry.key()), ": ", error.what());
    }
  }
  return tensors;
}

// The format wants every byte to belong to one tensor. That bounds the memory of copies, and
// exposes a damaged offset, which would give a tensor another's elements.
void check_tensors_fill_file(std::vector<StoredTensor>& tensors, std::string_view bytes) {
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.bytes.data(), tensor.bytes.size());
  });
  std::string_view rest = bytes.substr(kLengthBytes + header_length(bytes));
  for (const StoredTensor& tensor : tensors) {
    if (tensor.bytes.empty()) continue;
    if (tensor.bytes.data() != rest.data()) {
      fail("tensor ", quote(tensor.name), " does not start where the one before it ends.");
    }
    rest.remove_prefix(tensor.bytes.size());
  }
  if (!rest.empty()) fail("it has ", rest.size(), " bytes after its last tensor.");
}

}  // namespace

std::string_view bytes_of(const Array& array) {
  return {static_cast<const char*>(data_of(array)), static_cast<size_t>(array.type().num_bytes())};
}

FileContent encode_safetensors(const NamedArrays& arrays) {
  // The format allows no padding between tensors, so the roundest sizes go first: each tensor is
  // then as well aligned as its size is.
  std::multimap<int, const NamedArrays::value_type*, std::greater<>> ordered;
  for (const auto& entry : arrays) {
    ordered.emplace(std::countr_zero(bytes_of(entry.second).size() | kAlignment), &entry);
  }

  JsonObject entries;
  int64_t offset = 0;
  for (const auto& [roundness, entry] : ordered) {
    const auto& [name, array] = *entry;
    const int64_t end = offset + array.type().num_bytes();
    entries.emplace_back(name, JsonObject{{"data_offsets", JsonList{offset, end}},
                                          {"dtype", dtype_name(array.dtype())},
                                          {"shape", json_list(array.shape())}});
    offset = end;
  }
  std::ranges::sort(entries, {}, &JsonField::key);
  std::string header = JsonValue(std::move(entries)).on_one_line();
  while ((kLengthBytes + header.size()) % kAlignment != 0) header += ' ';
  const uint64_t length = header.size();
  if (length > kMaxHeaderBytes) fail(arrays.size(), " tensors are too many for one file.");

  FileContent content;
  content.add(std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + header);
  for (const auto& [roundness, entry] : ordered) content.add_view(bytes_of(entry->second));
  return content;
}

void write_safetensors(const std::string& path, const NamedArrays& arrays) {
  replace_file(path, encode_safetensors(arrays).pieces());
}

NamedArrays map_safetensors(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  NamedArrays arrays;
  try {
    std::vector<StoredTensor> tensors = read_header(file->bytes());
    check_tensors_fill_file(tensors, file->bytes());
    for (const auto& [name, type, bytes] : tensors) {
      arrays.emplace(
          name, ArrayAccess::make(type, std::make_shared<MappedBuffer>(file, bytes, type.dtype)));
    }
  } catch (const Error& error) {
    fail(path, ": ", error.what());
  }
  return arrays;
}

bool looks_like_safetensors(std::string_view bytes) {
  return header_length(bytes) <= kMaxHeaderBytes && bytes.substr(kLengthBytes).starts_with('{');
}

NamedArrays copy_safetensors(std::string_view bytes) {
  std::vector<StoredTensor> tensors = read_header(bytes);
  check_tensors_fill_file(tensors, bytes);
  check_arrays_fit_memory(bytes.size());
  NamedArrays arrays;
  for (const auto& [name, type, data] : tensors) {
    arrays.emplace(name, value_or_throw(Array::from_bytes(type, data.data(), data.size())));
  }
  return arrays;
}

}  // namespace plait::internal
