#include "plait/exec/jit_axes.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/trace/tree.h"

namespace plait::internal {
namespace {

bool covers(std::string_view tree, std::string_view path) {
  return path.starts_with(tree) && (path.size() == tree.size() || path[tree.size()] == '.');
}

}  // namespace

bool names_axes_of(const NamedAxes& axes, size_t position) {
  const std::string argument = argument_name(position);
  return std::ranges::any_of(axes,
                             [&](const auto& entry) { return covers(argument, entry.first); });
}

TensorType with_named_axes(const NamedAxes& axes, const std::string& path, TensorType type) {
  const TensorType given = type;
  // A tree sorts before what is within it.
  for (const auto& [tree, sizes] : axes) {
    if (!covers(tree, path)) continue;
    std::set<int64_t> seen;
    for (const auto& [axis, size] : sizes) {
      const int64_t index = axis < 0 ? axis + type.rank() : axis;
      if (index < 0 || index >= type.rank()) {
        fail("jit: '", path, "' is ", to_string(given), ", so it has no axis ", axis,
             " for the size ", to_string(size), ".");
      }
      if (!seen.insert(index).second) fail("jit: axis ", index, " of '", path, "' is named twice.");
      type.shape[index] = size;
    }
  }
  return type;
}

void check_paths(const NamedAxes& axes, const std::vector<NamedType>& inputs) {
  std::vector<std::string> paths;
  paths.reserve(inputs.size());
  for (const NamedType& input : inputs) paths.push_back(input.name);
  for (const auto& entry : axes) {
    const std::string& tree = entry.first;
    if (std::ranges::any_of(paths, [&](const auto& path) { return covers(tree, path); })) continue;
    fail("jit: axes of '", tree, "' are named, but no argument has that path.",
         did_you_mean(tree, with_tree_names(paths)));
  }
}

}  // namespace plait::internal
