// The check that a user's function gave back what it had to.
#pragma once

#include <string>
#include <vector>

#include "plait/trace/trace.h"
#include "plait/trace/tree.h"

namespace plait::internal {

// The paths and types of a tree's leaves, and whose they are, as "the first branch".
struct TreeType {
  const char* owner;
  std::vector<std::string> paths;
  Types types;
};

// Fails on a tensor that may not be used in the current trace.
TreeType tree_type_of(const char* owner, const Leaves<Tensor>& leaves);

// Fails unless the two have the same leaves, of the same types. If `floats_convert`, any float type
// matches any other.
void check_same_tree(const TreeType& given, const TreeType& expected, bool floats_convert);

}  // namespace plait::internal
