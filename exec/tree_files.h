// A tree of arrays in one file, such as all that a training run needs to resume.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/io/array_files.h"
#include "plait/trace/capture.h"

namespace plait {

template <class Tree>
struct LoadedTree {
  Tree tree;
  FileMetadata metadata;
};

namespace internal {

// Both throw.
void save_leaves(Leaves<Array> leaves, const std::string& path, const FileMetadata& metadata);
LoadedTree<std::vector<Array>> load_leaves(std::vector<NamedType> wanted, const std::string& path);

}  // namespace internal

// As `save_arrays`, with each array under its path in the tree, such as "blocks.0.weight". Metadata
// needs a .safetensors file.
template <class Tree>
absl::Status save_tree(const Tree& tree, const std::string& path,
                       const FileMetadata& metadata = {}) try {
  internal::Leaves<Array> leaves;
  leaves.add<true>(tree, "");
  internal::save_leaves(std::move(leaves), path, metadata);
  return absl::OkStatus();
} catch (...) {
  return internal::current_exception_status();
}

// The file must hold just the paths and types of `like`, a tree of Arrays or TensorTypes. If there
// is no file, the status is kNotFound.
template <class Tree>
absl::StatusOr<LoadedTree<internal::WithLeaves<Tree, Array>>> load_tree(
    const Tree& like, const std::string& path) try {
  std::vector<NamedType> wanted;
  internal::add_input_types(named("", like), 0, wanted);
  auto [leaves, metadata] = internal::load_leaves(std::move(wanted), path);
  return LoadedTree<internal::WithLeaves<Tree, Array>>{internal::unflatten(like, leaves),
                                                       std::move(metadata)};
} catch (...) {
  return internal::current_exception_status();
}

}  // namespace plait
