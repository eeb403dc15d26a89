#include "plait/graph/io/safetensors.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/shape.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/json_document.h"
#include "plait/graph/io/json_value.h"
#include "plait/graph/io/limits.h"
#include "plait/graph/io/scanner.h"

namespace plait::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "the file formats are little-endian");

using Json = nlohmann::json;

constexpr size_t kAlignment = 64;
constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxHeaderDepth = 64;  // Tensors need 3. The rest is for others' metadata.

std::string dtype_name(DType dtype) { return absl::AsciiStrToUpper(to_string(dtype)); }

// Most of the time that it takes to fill new memory goes to the faults of small pages.
void ask_for_huge_pages(char* data, uint64_t size) {
  constexpr uint64_t kHugePageBytes = uint64_t{2} << 20;
  if (size < 2 * kHugePageBytes) return;
  const uint64_t skipped = -reinterpret_cast<uintptr_t>(data) % ::getpagesize();
  ::madvise(data + skipped, size - skipped, MADV_HUGEPAGE);
}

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

// A tensor, and where it starts among the others.
using PlacedTensor = std::pair<int64_t, StoredTensor>;

PlacedTensor read_tensor(const std::string& name, const Json& entry, const ByteSource& data) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) fail("has no element type.");
  const auto& type_name = field->get_ref<const std::string&>();
  const auto* dtype = std::ranges::find(kAllDTypes, type_name, dtype_name);
  const bool is_known = dtype != kAllDTypes.end();
  StoredTensor tensor{name, {is_known ? *dtype : u8, read_sizes(entry, "shape")}};
  check_shape(tensor.type.shape);
  const Ints offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0] ||
      (is_known && offsets[1] - offsets[0] != tensor.type.num_bytes())) {
    fail("has the offsets ", bracketed(offsets), ", which do not fit ", to_string(tensor.type),
         ".");
  }
  if (std::cmp_greater(offsets[1], data.size())) {
    fail("ends after the file does. The file is truncated.");
  }
  tensor.bytes = data.slice(offsets[0], offsets[1] - offsets[0]);
  if (!is_known) {
    tensor.refusal = absl::StrCat("tensor ", quote(name), ": has the element type ",
                                  quote_if_needed(type_name), ", which Plait lacks.");
  }
  return {offsets[0], std::move(tensor)};
}

uint64_t header_length(std::string_view bytes) {
  uint64_t length = UINT64_MAX;
  if (bytes.size() >= kLengthBytes) std::memcpy(&length, bytes.data(), kLengthBytes);
  return length;
}

ByteSource header_of(const ByteSource& file) {
  const uint64_t length = header_length(file.start(kLengthBytes));
  if (length > kMaxHeaderBytes || kLengthBytes + length > file.size()) {
    fail("it is truncated, or is not a safetensors file.");
  }
  return file.slice(0, kLengthBytes + length);
}

void read_metadata(const Json& notes, FileMetadata& metadata) {
  if (!notes.is_object()) return;
  for (auto note = notes.begin(); note != notes.end(); ++note) {
    if (note->is_string()) metadata[note.key()] = note->get<std::string>();
  }
}

std::vector<PlacedTensor> read_header(std::string_view text, const ByteSource& data,
                                      FileMetadata* metadata) {
  JsonDocument header;
  const std::optional<JsonFault> fault =
      header.parse(text, {.max_depth = kMaxHeaderDepth, .allow_comments = false});
  if (fault && fault->kind == JsonFault::Kind::repeated_key) {
    fail("its header has ", quote(fault->detail), " twice.");
  }
  if (fault && fault->kind == JsonFault::Kind::too_deep) {
    fail("its header nests more than ", kMaxHeaderDepth, " deep.");
  }
  const Json& entries = header.root();
  if (fault || !entries.is_object()) fail("it is not a safetensors file: it has no JSON header.");

  std::vector<PlacedTensor> tensors;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry.key() == kSafetensorsMetadata) {
      if (metadata != nullptr) read_metadata(*entry, *metadata);
      continue;
    }
    try {
      tensors.push_back(read_tensor(entry.key(), *entry, data));
    } catch (const Error& error) {
      fail("tensor ", quote(entry.key()), ": ", error.what());
    }
  }
  return tensors;
}

// The format wants every byte to belong to one tensor. That bounds the memory of copies, and
// exposes a damaged offset, which would give a tensor another's elements.
void check_tensors_fill(std::vector<PlacedTensor>& tensors, const ByteSource& data) {
  std::ranges::sort(tensors, {}, &PlacedTensor::first);
  uint64_t end = 0;
  for (const auto& [start, tensor] : tensors) {
    if (tensor.bytes.size() == 0) continue;
    if (std::cmp_not_equal(start, end)) {
      fail("tensor ", quote(tensor.name), " does not start where the one before it ends.");
    }
    end += tensor.bytes.size();
  }
  if (end != data.size()) fail("it has ", data.size() - end, " bytes after its last tensor.");
}

}  // namespace

std::string_view bytes_of(const Array& array) {
  return {static_cast<const char*>(data_of(array)), static_cast<size_t>(array.type().num_bytes())};
}

Array read_array(const TensorType& type, const ByteSource& bytes, uint32_t* crc) {
  constexpr uint64_t kChunkBytes = uint64_t{1} << 19;  // still in the cache for the checksum
  check_arrays_fit_memory(bytes.size());
  Array array = allocate_host_array(type);
  char* const data = static_cast<char*>(data_of(array));
  ask_for_huge_pages(data, bytes.size());
  if (crc != nullptr) *crc = 0;
  for (uint64_t at = 0; at < bytes.size(); at += kChunkBytes) {
    const uint64_t count = std::min(kChunkBytes, bytes.size() - at);
    bytes.read(at, count, data + at);
    if (crc != nullptr) *crc = add_to_crc(*crc, {data + at, count});
  }
  // Kernels need bools that are 0 or 1, which other writers do not promise.
  if (type.dtype == boolean) {
    std::transform(data, data + bytes.size(), data,
                   [](char byte) { return static_cast<char>(byte != 0); });
  }
  return array;
}

FileContent encode_safetensors(const NamedArrays& arrays, const FileMetadata& metadata) {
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
  JsonObject notes;
  for (const auto& [key, value] : metadata) notes.emplace_back(key, value);
  if (!notes.empty()) entries.emplace_back(std::string(kSafetensorsMetadata), std::move(notes));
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

bool looks_like_safetensors(std::string_view start) {
  return header_length(start) <= kMaxHeaderBytes && start.substr(kLengthBytes).starts_with('{');
}

std::string safetensors_header(const ByteSource& file) {
  return file.size() == 0 ? "" : header_of(file).start(UINT64_MAX);
}

std::vector<StoredTensor> list_safetensors(const ByteSource& file, FileMetadata* metadata) {
  const ByteSource header = header_of(file);
  const ByteSource data = file.slice(header.size(), file.size() - header.size());
  std::string storage;
  std::vector<PlacedTensor> placed =
      read_header(header.whole(storage).substr(kLengthBytes), data, metadata);
  check_tensors_fill(placed, data);
  std::vector<StoredTensor> tensors;
  for (auto& [start, tensor] : placed) tensors.push_back(std::move(tensor));
  return tensors;
}

}  // namespace plait::internal
