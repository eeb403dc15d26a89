// Arrays by name, as files hold them. Do not pass those by position: a map has "h.10" before "h.2".
#pragma once

#include <map>
#include <source_location>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/exec/program.h"
#include "plait/trace/capture.h"

namespace plait {
namespace internal {

// `call` is for errors.
absl::StatusOr<std::map<std::string, Array>> map_of_leaves(const std::string& call,
                                                           const Leaves<Array>& leaves);
// Fails on an array that starts with `prefix` and is none of `leaves`.
absl::StatusOr<std::vector<Array>> leaves_under(const std::string& call, const std::string& prefix,
                                                const std::vector<NamedType>& leaves,
                                                const std::map<std::string, Array>& arrays);

}  // namespace internal

// As `Program::run`. An input without an array is an error, and so is an array without an input.
absl::StatusOr<std::map<std::string, Array>> run_by_name(
    const Program& program, const std::map<std::string, Array>& inputs, const Stream& stream = {},
    std::source_location location = std::source_location::current());

// The arrays for `wanted`, such as a program's inputs, in its order. It ignores any others.
absl::StatusOr<std::vector<Array>> select_by_name(const std::vector<NamedType>& wanted,
                                                  const std::map<std::string, Array>& arrays);

// The arrays of `tree`, under the names that `capture` gives to `named(name, tree)`.
template <class Tree>
absl::StatusOr<std::map<std::string, Array>> flatten_by_name(const std::string& name,
                                                             const Tree& tree) try {
  internal::Leaves<Array> leaves;
  leaves.add<true>(tree, name);
  return internal::map_of_leaves("flatten_by_name", leaves);
} catch (...) {
  return internal::current_exception_status();
}

// The reverse: a tree of arrays with the structure and types of `like`, whose leaves are
// TensorTypes or Arrays. An array under `name` that has no place in it is an error.
template <class Tree>
absl::StatusOr<internal::WithLeaves<Tree, Array>> unflatten_by_name(
    const std::string& name, const Tree& like, const std::map<std::string, Array>& arrays) try {
  std::vector<NamedType> wanted;
  internal::add_input_types(named(name, like), 0, wanted);
  const absl::StatusOr<std::vector<Array>> leaves =
      internal::leaves_under("unflatten_by_name", name + ".", wanted, arrays);
  if (!leaves.ok()) return leaves.status();
  return internal::unflatten(like, *leaves);
} catch (...) {
  return internal::current_exception_status();
}

}  // namespace plait
