// Named arrays in safetensors, .npy and .npz files. docs/formats.md gives the details.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"

namespace plait {

// Reads any of the three formats, whatever the file is called, into new arrays on the CPU. The one
// array of a .npy file is named after the file: "data/x.npy" gives "x". The index of a sharded
// checkpoint gives the arrays of all its files. An entry whose element type Plait lacks gives an
// array that is an error to use.
absl::StatusOr<std::map<std::string, Array>> load_arrays(const std::string& path);

// Writes the format that `path` ends in: ".safetensors", ".npz", or ".npy" for exactly one array.
// Only safetensors can hold bf16. A save that fails or is killed leaves the old file whole.
absl::Status save_arrays(const std::map<std::string, Array>& arrays, const std::string& path);

// Notes in UTF-8 that a safetensors file holds beside its arrays.
using FileMetadata = std::map<std::string, std::string>;

namespace internal {

// The same two with metadata. They throw.
std::map<std::string, Array> load_array_file(const std::string& path, FileMetadata* metadata);
void save_array_file(const std::map<std::string, Array>& arrays, const std::string& path,
                     const FileMetadata& metadata);

}  // namespace internal
}  // namespace plait
