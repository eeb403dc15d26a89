// What load_arrays and save_arrays do, on any source of bytes. Both throw.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/graph.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/safetensors.h"

namespace plait::internal {

// `path` is for errors, names the array of a .npy file, and locates the shards of an index. The
// arrays share nothing with `file`.
NamedArrays decode_arrays(const ByteSource& file, const std::string& path);

// The StartCheck of the three formats.
size_t check_arrays_start(std::string_view start, const std::string& name);

// In the format that `path` ends in. The arrays are on the CPU, and must outlive the result.
FileContent encode_arrays(const NamedArrays& arrays, const std::string& path,
                          const FileMetadata& metadata = {});

// Fails as encode_arrays would on arrays of these names and types.
void check_arrays_fit_file(const std::vector<NamedType>& arrays, const std::string& path);

}  // namespace plait::internal
