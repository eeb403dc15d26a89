// Short compile errors. An entry point tests its argument types first, and on a misuse instantiates
// only `reject`, where the templates further down would fail at length.
#pragma once

#include <cstdint>

namespace plait::internal {

// Where there are several, the last of them is reported.
enum class Misuse : uint8_t { none, wrong_arguments, arrays_in_transform, not_a_tree, status_or };

template <Misuse>
auto see_the_error_above() = delete;

template <Misuse kMisuse>
auto reject() {
  static_assert(kMisuse != Misuse::wrong_arguments,
                "the function does not take these arguments; check their number, order and types");
  static_assert(kMisuse != Misuse::arrays_in_transform,
                "a transform takes Tensors; to call it on Arrays, wrap it in jit");
  static_assert(kMisuse != Misuse::not_a_tree,
                "arguments and results must be tensors, or tuples, pairs, vectors, string maps or "
                "PLAIT_TREE structs of them; let the function capture anything else");
  static_assert(kMisuse != Misuse::status_or,
                "an absl::StatusOr is passed for its value; add .value()");
#ifndef __clang__
  // A result without a type keeps GCC from adding errors in the caller's code.
  return see_the_error_above<kMisuse>();
#endif
}

}  // namespace plait::internal
