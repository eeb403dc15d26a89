// Argument trees: leaves nested in std::tuple, std::pair, std::vector and std::map<std::string, _>.
// A leaf is a Tensor while tracing, an Array at run time, or a TensorType.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/graph/core/array.h"
#include "plait/graph/core/error.h"
#include "plait/trace/tensor.h"

namespace plait {
namespace internal {

template <class T>
concept TreeLeaf =
    std::is_base_of_v<Tensor, T> || std::is_same_v<T, Array> || std::is_same_v<T, TensorType>;

template <class T, template <class...> class Template>
inline constexpr bool is_instance_of = false;
template <template <class...> class Template, class... Ts>
inline constexpr bool is_instance_of<Template<Ts...>, Template> = true;

template <class T>
concept TupleLike = is_instance_of<T, std::tuple> || is_instance_of<T, std::pair>;

// The tree with each leaf replaced by `fn(path, leaf)`, called in order. A path is `path` and then
// the positions and keys on the way to the leaf, joined by dots.
template <class Tree, class Fn>
auto map_leaves(const Tree& tree, const std::string& path, Fn&& fn) {
  [[maybe_unused]] const auto child = [&](const auto& subtree, const std::string& key) {
    return map_leaves(subtree, path + "." + key, fn);
  };
  if constexpr (TreeLeaf<Tree>) {
    return fn(path, tree);
  } else if constexpr (is_instance_of<Tree, std::pair>) {
    auto first = child(tree.first, "0");
    return std::pair(std::move(first), child(tree.second, "1"));
  } else if constexpr (is_instance_of<Tree, std::tuple>) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      // Braces fix the order of evaluation.
      return std::tuple<decltype(child(std::get<I>(tree), ""))...>{
          child(std::get<I>(tree), std::to_string(I))...};
    }(std::make_index_sequence<std::tuple_size_v<Tree>>());
  } else if constexpr (is_instance_of<Tree, std::vector>) {
    std::vector<decltype(child(tree[0], ""))> result;
    result.reserve(tree.size());
    for (size_t i = 0; i < tree.size(); ++i) result.push_back(child(tree[i], std::to_string(i)));
    return result;
  } else {
    static_assert(is_instance_of<Tree, std::map>,
                  "arguments and results must be tensors, or tuples, pairs, vectors or string maps "
                  "of them; let the function capture anything else");
    std::map<std::string, decltype(child(tree.begin()->second, ""))> result;
    for (const auto& [key, value] : tree) result.emplace_hint(result.end(), key, child(value, key));
    return result;
  }
}

// The leaves of one or more trees, in order, with their paths.
template <class Leaf>
struct Leaves {
  std::vector<std::string> paths;
  std::vector<Leaf> values;

  template <class Tree>
  void add(const Tree& tree, const std::string& path) {
    map_leaves(tree, path, [&](const std::string& leaf_path, const Leaf& leaf) {
      paths.push_back(leaf_path);
      values.push_back(leaf);
      return 0;
    });
  }
};

// A tree shaped as `like` that takes its leaves from `leaves`, starting at `next`.
template <class Tree, class Leaf>
auto unflatten(const Tree& like, const std::vector<Leaf>& leaves, size_t& next) {
  return map_leaves(like, "", [&](const std::string&, const auto&) { return leaves.at(next++); });
}

template <class Tree, class Leaf>
auto unflatten(const Tree& like, const std::vector<Leaf>& leaves) {
  size_t next = 0;
  return unflatten(like, leaves, next);
}

template <class Tree, class Leaf>
using WithLeaves = decltype(unflatten(std::declval<Tree>(), std::declval<std::vector<Leaf>>()));

inline std::string argument_name(size_t position) { return "arg" + std::to_string(position); }
inline constexpr const char* kResultName = "out";

}  // namespace internal

// The leaves of `tree`, in order. Maps go by key.
template <class Leaf = Tensor, class Tree>
std::vector<Leaf> tree_leaves(const Tree& tree) {
  internal::Leaves<Leaf> leaves;
  leaves.add(tree, "");
  return std::move(leaves.values);
}

// `tree` with `fn` applied to each leaf.
template <class Fn, class Tree>
auto tree_map(const Fn& fn, const Tree& tree) {
  return internal::map_leaves(tree, "",
                              [&](const std::string&, const auto& leaf) { return fn(leaf); });
}

// The same over two trees of tensors with one structure, such as parameters and their gradients.
template <class Fn, class Tree>
auto tree_map(const Fn& fn, const Tree& first, const Tree& second) {
  internal::Leaves<Tensor> left;
  internal::Leaves<Tensor> right;
  left.add(first, "");
  right.add(second, "");
  if (left.paths != right.paths) throw Error("tree_map: the two trees differ in keys or lengths.");
  size_t next = 0;
  return tree_map([&](const Tensor& leaf) { return fn(leaf, right.values[next++]); }, first);
}

}  // namespace plait
