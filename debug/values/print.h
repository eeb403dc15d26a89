// Arrays as text. docs/debugging.md is the manual.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

#include "plait/graph/core/array.h"

namespace plait {

struct PrintOptions {
  // A larger array shows only `edge` positions at each end of each axis, and then a summary.
  int64_t max_elements = 1000;
  int64_t edge = 3;
};

// The type, and the elements in brackets with a line for each row. It waits for an array on a GPU.
// For one that cannot be read, it gives the reason.
std::string to_text(const Array& array, const PrintOptions& options = {});

std::ostream& operator<<(std::ostream& out, const Array& array);

}  // namespace plait
