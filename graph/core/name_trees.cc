#include "plait/graph/core/name_trees.h"

#include <algorithm>

namespace plait::internal {

void NameTrees::sort() { std::ranges::sort(sorted_); }

std::vector<size_t> NameTrees::covered_by(const std::string& key) const {
  const std::pair<std::string, size_t> root = {key + ".", 0};
  std::vector<size_t> positions;
  for (auto entry = std::ranges::lower_bound(sorted_, root);
       entry != sorted_.end() && entry->first.starts_with(root.first); ++entry) {
    positions.push_back(entry->second);
  }
  std::ranges::sort(positions);
  return positions;
}

}  // namespace plait::internal
