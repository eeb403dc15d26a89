// NumPy's .npy format: a magic string, a version, a Python dictionary as text, then the elements.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "plait/graph/core/array.h"

namespace plait::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

inline bool looks_like_npy(std::string_view bytes) { return bytes.starts_with(kNpyMagic); }

// Fills `target` with the next `count` bytes.
using ReadNext = std::function<void(char* target, uint64_t count)>;

// A new row-major, little-endian array, however the file of `size` bytes has it. An element type
// that Plait lacks fails with kUnimplemented.
Array decode_npy(uint64_t size, const ReadNext& read);

// All that goes before the elements. `type` is not bf16.
std::string npy_header(const TensorType& type);

}  // namespace plait::internal
