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
#include "plait/graph/shape.h"

namespace plait::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "the file formats are little-endian");

using Json = nlohmann::json;

constexpr size_t kAlignment = 64;
constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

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
  if (dtype == kAllDTypes.end()) fail("has the element type ", name, ", which Plait lacks.");
  return *dtype;
}

Array map_tensor(const Json& entry, const std::shared_ptr<const MappedFile>& file,
                 std::string_view data) {
  const TensorType type{read_dtype(entry), read_sizes(entry, "shape")};
  check_shape(type.shape);
  const Ints offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != type.num_bytes()) {
    fail("has the offsets ", bracketed(offsets), ", which do not fit ", to_string(type), ".");
  }
  if (offsets[1] > std::ssize(data)) fail("ends after the file does. The file is truncated.");
  return ArrayAccess::make(type, std::make_shared<MappedBuffer>(
                                     file, data.substr(offsets[0], type.num_bytes()), type.dtype));
}

}  // namespace

std::string_view bytes_of(const Array& array) {
  return {static_cast<const char*>(data_of(array)), static_cast<size_t>(array.type().num_bytes())};
}

void write_safetensors(const std::string& path, const NamedArrays& arrays) {
  // The format allows no padding between tensors, so the roundest sizes go first: each tensor is
  // then as well aligned as its size is.
  std::multimap<int, const NamedArrays::value_type*, std::greater<>> ordered;
  for (const auto& entry : arrays) {
    ordered.emplace(std::countr_zero(bytes_of(entry.second).size() | kAlignment), &entry);
  }

  Json entries = Json::object();
  std::vector<std::string_view> pieces(2);
  int64_t offset = 0;
  for (const auto& [roundness, entry] : ordered) {
    const auto& [name, array] = *entry;
    const int64_t end = offset + array.type().num_bytes();
    entries[name] = {{"dtype", dtype_name(array.dtype())},
                     {"shape", array.shape()},
                     {"data_offsets", Ints{offset, end}}};
    pieces.push_back(bytes_of(array));
    offset = end;
  }
  std::string header = entries.dump();
  while ((kLengthBytes + header.size()) % kAlignment != 0) header += ' ';
  const uint64_t length = header.size();
  if (length > kMaxHeaderBytes) fail(arrays.size(), " tensors are too many for one file.");
  pieces[0] = {reinterpret_cast<const char*>(&length), kLengthBytes};
  pieces[1] = header;
  replace_file(path, pieces);
}

NamedArrays map_safetensors(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view bytes = file->bytes();
  uint64_t length = UINT64_MAX;
  if (bytes.size() >= kLengthBytes) std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kMaxHeaderBytes || kLengthBytes + length > bytes.size()) {
    fail(path, " is truncated, or is not a safetensors file.");
  }
  const char* header = bytes.data() + kLengthBytes;
  const Json entries = Json::parse(header, header + length, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_object()) fail(path, " is not a safetensors file: it has no JSON header.");

  NamedArrays arrays;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry.key() == "__metadata__") continue;
    try {
      arrays.emplace(entry.key(), map_tensor(*entry, file, bytes.substr(kLengthBytes + length)));
    } catch (const Error& error) {
      fail(path, ": tensor '", entry.key(), "': ", error.what());
    }
  }
  return arrays;
}

}  // namespace plait::internal
