// The axes of a `jit` function's arguments that have named sizes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "plait/graph/core/dim.h"
#include "plait/graph/graph.h"

namespace plait {

// By the argument's path, then by axis: {{"arg1", {{0, n}, {-1, t}}}}. A path also stands for the
// tree under it. Where two paths name one axis, the longer wins.
using NamedAxes = std::map<std::string, std::map<int64_t, Dim>>;

namespace internal {

// Whether any path is the argument at `position`, or within it.
bool names_axes_of(const NamedAxes& axes, size_t position);
// The type of the leaf at `path`, with its names.
TensorType with_named_axes(const NamedAxes& axes, const std::string& path, TensorType type);
// Fails if a path covers none of the inputs.
void check_paths(const NamedAxes& axes, const std::vector<NamedType>& inputs);

}  // namespace internal
}  // namespace plait
