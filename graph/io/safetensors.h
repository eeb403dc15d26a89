// The safetensors format: a header's length, that JSON header, then the tensors with no gaps.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "plait/graph/array.h"

namespace plait::internal {

using NamedArrays = std::map<std::string, Array>;

// The elements of an array on the CPU, as files hold them.
std::string_view bytes_of(const Array& array);

// Replaces `path` atomically. The arrays are on the CPU.
void write_safetensors(const std::string& path, const NamedArrays& arrays);

// Reads only the header. The arrays are read-only views of the file.
NamedArrays map_safetensors(const std::string& path);

}  // namespace plait::internal
