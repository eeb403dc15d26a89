// The safetensors format: a header's length, that JSON header, then the tensors with no gaps.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/io/array_files.h"
#include "plait/graph/io/byte_source.h"
#include "plait/graph/io/file.h"

namespace plait::internal {

using NamedArrays = std::map<std::string, Array>;

// The one key of the header that is not a tensor's name.
inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";

// The elements of an array on the CPU, as files hold them.
std::string_view bytes_of(const Array& array);

// A new array on the CPU. `bytes` are as many as `type` takes. With `crc`, gives their CRC-32 too.
Array read_array(const TensorType& type, const ByteSource& bytes, uint32_t* crc = nullptr);

// The arrays are on the CPU, and must outlive the result. Its first piece is all that precedes
// them.
FileContent encode_safetensors(const NamedArrays& arrays, const FileMetadata& metadata = {});

struct StoredTensor {
  std::string name;
  TensorType type;
  ByteSource bytes;
  std::string refusal = {};  // for an element type that Plait lacks, in which case `type` is void
};

bool looks_like_safetensors(std::string_view start);
// All that precedes the tensors, or "" for an empty source.
std::string safetensors_header(const ByteSource& file);
// Reads only the header. `metadata` gets the strings, which are all that the format allows there.
std::vector<StoredTensor> list_safetensors(const ByteSource& file,
                                           FileMetadata* metadata = nullptr);

}  // namespace plait::internal
