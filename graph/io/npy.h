// NumPy's .npy format: a magic string, a version, a Python dictionary as text, then the elements.
#pragma once

#include <string>
#include <string_view>

#include "plait/graph/array.h"

namespace plait::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

inline bool looks_like_npy(std::string_view bytes) { return bytes.starts_with(kNpyMagic); }

inline constexpr size_t kMaxNpyHeaderBytes = size_t{1} << 20;

// Fails as decode_npy would on a file of `size` bytes, from its first kMaxNpyHeaderBytes alone.
void check_npy_start(std::string_view start, uint64_t size);

// A new row-major, little-endian array, however the file has it.
Array decode_npy(std::string_view bytes);

// All that goes before the elements. `type` is not bf16.
std::string npy_header(const TensorType& type);

}  // namespace plait::internal
