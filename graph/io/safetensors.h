// The safetensors format: a header's length, that JSON header, then the tensors with no gaps.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "plait/graph/array.h"
#include "plait/graph/io/file.h"

namespace plait::internal {

using NamedArrays = std::map<std::string, Array>;

// The one key of the header that is not a tensor's name.
inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";

// The elements of an array on the CPU, as files hold them.
std::string_view bytes_of(const Array& array);

// The arrays are on the CPU, and must outlive the result.
FileContent encode_safetensors(const NamedArrays& arrays);

// Replaces `path` atomically. The arrays are on the CPU.
void write_safetensors(const std::string& path, const NamedArrays& arrays);

// Reads only the header. The arrays are read-only views of the file.
NamedArrays map_safetensors(const std::string& path);

bool looks_like_safetensors(std::string_view bytes);
// New arrays, which share nothing with `bytes`.
NamedArrays copy_safetensors(std::string_view bytes);

}  // namespace plait::internal
