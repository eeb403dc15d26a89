#include "plait/exec/tree_files.h"

#include "plait/exec/by_name.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"

namespace plait::internal {
namespace {

// A tree's root has no name, so a path starts with a dot, or is empty if the root is the leaf.
std::string name_in_file(const std::string& path) {
  if (path.empty()) return "array";
  return path.starts_with('.') ? path.substr(1) : path;
}

}  // namespace

void save_leaves(Leaves<Array> leaves, const std::string& path, const FileMetadata& metadata) {
  check_path("save_tree", path);
  for (std::string& name : leaves.paths) name = name_in_file(name);
  save_array_file(value_or_throw(map_of_leaves("save_tree", leaves)), path, metadata);
}

LoadedTree<std::vector<Array>> load_leaves(std::vector<NamedType> wanted, const std::string& path) {
  check_path("load_tree", path);
  for (NamedType& leaf : wanted) leaf.name = name_in_file(leaf.name);
  LoadedTree<std::vector<Array>> loaded;
  const auto arrays = load_array_file(path, &loaded.metadata);
  loaded.tree = value_or_throw(leaves_under("load_tree: " + path, "", wanted, arrays));
  return loaded;
}

}  // namespace plait::internal
