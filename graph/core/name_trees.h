// The names of inputs and outputs form trees: "params" covers "params.conv.weight".
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace plait::internal {

class NameTrees {
 public:
  // `values` each have a `name`.
  template <class Values>
  explicit NameTrees(const Values& values) {
    for (const auto& value : values) sorted_.emplace_back(value.name + ".", sorted_.size());
    sort();
  }

  // The positions, in order, of the value called `key` and of those under it.
  std::vector<size_t> covered_by(const std::string& key) const;

 private:
  void sort();

  std::vector<std::pair<std::string, size_t>> sorted_;  // each name with a final dot
};

}  // namespace plait::internal
