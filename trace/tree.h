// Argument trees: leaves nested in std::tuple, std::pair, std::vector, std::map<std::string, _> and
// structs with PLAIT_TREE. A leaf is a Tensor while tracing, an Array at run time, or a TensorType.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"
#include "plait/graph/core/error.h"
#include "plait/trace/misuse.h"
#include "plait/trace/tensor.h"

// Makes a tree of a struct that is a template on its leaf. List every field:
//
//   template <class T = Tensor>
//   struct Linear {
//     T weight, bias;
//     PLAIT_TREE(weight, bias);
//   };
#define PLAIT_TREE(...)                                       \
  auto plait_fields() { return std::tie(__VA_ARGS__); }       \
  auto plait_fields() const { return std::tie(__VA_ARGS__); } \
  static constexpr std::string_view kPlaitFieldNames = #__VA_ARGS__

namespace plait {

// A tree with a name that takes the place of its path, in a graph's inputs and outputs and in a
// file.
template <class Tree>
struct Named {
  std::string name;
  Tree tree;
};

template <class Tree>
Named<Tree> named(std::string name, Tree tree) {
  return {std::move(name), std::move(tree)};
}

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

template <class T>
concept TreeStruct = requires { T::kPlaitFieldNames; };

// Removes the first name from "a, b, c".
inline std::string take_field_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find_first_of(", "));
  const size_t next = names.find_first_not_of(", ", name.size());
  names.remove_prefix(next == std::string_view::npos ? names.size() : next);
  return std::string(name);
}

// `tree` with each field replaced by `child(field, name)`, called in order.
template <template <class> class Struct, class Leaf, class Child>
auto map_fields(const Struct<Leaf>& tree, const Child& child) {
  Struct<decltype(child(std::declval<const Leaf&>(), ""))> result{};
  std::string_view names = tree.kPlaitFieldNames;
  const auto from = tree.plait_fields();
  const auto to = result.plait_fields();
  [&]<size_t... I>(std::index_sequence<I...>) {
    // A field that is left out would be lost without a word. Each listed one may have padding.
    constexpr size_t kAlign = alignof(Struct<Leaf>);
    constexpr size_t kUnits = (((sizeof(std::get<I>(from)) + kAlign - 1) / kAlign) + ...);
    static_assert(kUnits * kAlign >= sizeof(Struct<Leaf>),
                  "PLAIT_TREE must list every field of the struct");
    ((std::get<I>(to) = child(std::get<I>(from), take_field_name(names))), ...);
  }(std::make_index_sequence<std::tuple_size_v<decltype(from)>>());
  return result;
}

template <class Tree>
constexpr Misuse misuse_as_tree() {
  using T = std::remove_cvref_t<Tree>;
  if constexpr (TreeLeaf<T>) {
    return Misuse::none;
  } else if constexpr (TreeStruct<T>) {
    return misuse_as_tree<decltype(std::declval<T>().plait_fields())>();
  } else if constexpr (TupleLike<T>) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return std::max({Misuse::none, misuse_as_tree<std::tuple_element_t<I, T>>()...});
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (is_instance_of<T, Named>) {
    return misuse_as_tree<decltype(T::tree)>();
  } else if constexpr (is_instance_of<T, std::vector>) {
    return misuse_as_tree<typename T::value_type>();
  } else if constexpr (is_instance_of<T, std::map>) {
    if (!std::is_convertible_v<typename T::key_type, std::string>) return Misuse::not_a_tree;
    return misuse_as_tree<typename T::mapped_type>();
  } else {
    return is_instance_of<T, absl::StatusOr> ? Misuse::status_or : Misuse::not_a_tree;
  }
}

template <class... Trees>
inline constexpr Misuse tree_misuse = std::max({Misuse::none, misuse_as_tree<Trees>()...});

// The tree with each leaf replaced by `fn(path, leaf)`, called in order. A path is `path` and then
// the positions and keys on the way to the leaf, joined by dots. With `kUseNames` it starts afresh
// at each Named. Transforms leave that off, since they find their results by position.
template <bool kUseNames = false, class Tree, class Fn>
auto map_leaves(const Tree& tree, const std::string& path, Fn&& fn) {
  [[maybe_unused]] const auto child = [&](const auto& subtree, const std::string& key) {
    return map_leaves<kUseNames>(subtree, path + "." + key, fn);
  };
  if constexpr (tree_misuse<Tree> != Misuse::none) {
    return reject<tree_misuse<Tree>>();
  } else if constexpr (TreeLeaf<Tree>) {
    return fn(path, tree);
  } else if constexpr (TreeStruct<Tree>) {
    return map_fields(tree, child);
  } else if constexpr (is_instance_of<Tree, Named>) {
    return named(tree.name, map_leaves<kUseNames>(tree.tree, kUseNames ? tree.name : path, fn));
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

  template <bool kUseNames = false, class Tree>
  void add(const Tree& tree, const std::string& path) {
    map_leaves<kUseNames>(tree, path, [&](const std::string& leaf_path, const Leaf& leaf) {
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

template <class Tree, class Leaf>
concept TreeOf = std::is_same_v<WithLeaves<Tree, Leaf>, Tree>;

template <class Tree>
using LeafOf = std::conditional_t<TreeOf<Tree, Array>, Array,
                                  std::conditional_t<TreeOf<Tree, TensorType>, TensorType, Tensor>>;

// The paths of the leaves are empty or start with a dot, so a name can be put before them.
template <class Leaf, class Tree>
Leaves<Leaf> unnamed_leaves(const Tree& tree) {
  Leaves<Leaf> leaves;
  leaves.add(tree, "");
  return leaves;
}

// The leaves of a further tree of `tree_map`, whose first has `paths`.
template <class Tree>
auto leaves_at(const std::vector<std::string>& paths, const Tree& tree) {
  auto leaves = unnamed_leaves<LeafOf<Tree>>(tree);
  if (leaves.paths != paths) throw Error("tree_map: the trees differ in keys or lengths.");
  return std::move(leaves.values);
}

inline std::string argument_name(size_t position) { return "arg" + std::to_string(position); }
inline constexpr const char* kResultName = "out";

}  // namespace internal

// The leaves of `tree`, in order. Maps go by key.
template <class Leaf = Tensor, class Tree>
std::vector<Leaf> tree_leaves(const Tree& tree) {
  return internal::unnamed_leaves<Leaf>(tree).values;
}

// `tree` with `fn` applied to each leaf, and to the leaves of `others` that have the same path,
// such as parameters and their gradients. Throws if the trees differ in their paths.
template <class Fn, class Tree, class... Others>
auto tree_map(const Fn& fn, const Tree& tree, const Others&... others) {
  if constexpr (internal::tree_misuse<Tree, Others...> != internal::Misuse::none) {
    return internal::reject<internal::tree_misuse<Tree, Others...>>();
  } else if constexpr (sizeof...(Others) == 0) {
    return internal::map_leaves(tree, "",
                                [&](const std::string&, const auto& leaf) { return fn(leaf); });
  } else {
    const auto paths = internal::unnamed_leaves<internal::LeafOf<Tree>>(tree).paths;
    const auto map_with = [&](const auto&... lists) {
      size_t next = 0;
      return internal::map_leaves(tree, "", [&](const std::string&, const auto& leaf) {
        const size_t i = next++;
        return fn(leaf, lists[i]...);
      });
    };
    return map_with(internal::leaves_at(paths, others)...);
  }
}

}  // namespace plait
