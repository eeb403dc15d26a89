// Branches and loops that stay in the graph, so that values decide them and not the capture. Each
// function is called once, and may capture tensors. docs/control_flow.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/trace/capture.h"
#include "plait/trace/tensor.h"
#include "plait/trace/tree.h"

namespace plait {

struct ScanOptions {
  // The number of steps. Needed only without sequences.
  std::optional<int64_t> length = std::nullopt;
  // Starts at the last element. Each result still stands at the position of its element.
  bool reverse = false;
};

namespace internal {

inline constexpr const char* kCarryName = "carry";

template <class Tree>
Leaves<Tensor> leaves_named(const Tree& tree, const char* name) {
  Leaves<Tensor> leaves;
  leaves.add(tree, name);
  return leaves;
}

// Also leaves the tree in `kept`, whose structure outlasts its tensors.
template <class Tree, class Kept>
Leaves<Tensor> kept_result(const Tree& tree, std::optional<Kept>& kept) {
  Leaves<Tensor> leaves = result_leaves(tree);
  kept.emplace(unflatten(tree, leaves.values));
  return leaves;
}

struct StepResult {
  Leaves<Tensor> carry;
  Leaves<Tensor> outputs = {};
};

using FlatBranch = std::function<Leaves<Tensor>()>;
// From the leaves of the carry, and then those of an element.
using FlatStep = std::function<StepResult(const std::vector<Tensor>&)>;

std::vector<Tensor> cond_flat(const TensorArg& predicate, const FlatBranch& if_true,
                              const FlatBranch& if_false);
std::vector<Tensor> scan_flat(const FlatStep& step, const Leaves<Tensor>& initial,
                              const Leaves<Tensor>& sequences, const ScanOptions& options,
                              std::source_location location);
std::vector<Tensor> while_loop_flat(const FlatFunction& condition, const FlatStep& step,
                                    const Leaves<Tensor>& initial, std::source_location location);

}  // namespace internal

// `if_true(arguments...)` or `if_false(arguments...)`, as the bool scalar `predicate` says. Both
// return the same tree of the same types. Only one of them runs.
template <class IfTrue, class IfFalse, class... Args>
auto cond(const TensorArg& predicate, const IfTrue& if_true, const IfFalse& if_false,
          const Args&... arguments) {
  using Result = internal::WithLeaves<decltype(if_true(arguments...)), Tensor>;
  static_assert(
      std::is_same_v<Result, internal::WithLeaves<decltype(if_false(arguments...)), Tensor>>,
      "the branches of cond must return the same kind of tree");
  std::optional<Result> result;
  const std::vector<Tensor> outputs = internal::cond_flat(
      predicate, [&] { return internal::kept_result(if_true(arguments...), result); },
      [&] { return internal::result_leaves(if_false(arguments...)); });
  return internal::unflatten(result.value(), outputs);
}

// For each element `x` along axis 0 of `sequences`: `std::tie(carry, y) = step(carry, x)`. Returns
// the pair (last carry, the `y`s stacked along a new axis 0). All are trees, and `y` may be the
// empty `std::tuple()`. The carry keeps the structure and types of `initial`.
template <class Step, class Carry, class Sequences>
auto scan(const Step& step, const Carry& initial, const Sequences& sequences,
          const ScanOptions& options = {},
          std::source_location location = std::source_location::current()) {
  using Pair = decltype(internal::call_with_leaves(step, {}, initial, sequences));
  static_assert(internal::TupleLike<Pair>, "a scan's step must return the pair (carry, y)");
  static_assert(std::tuple_size_v<Pair> == 2, "a scan's step must return the pair (carry, y)");
  std::optional<internal::WithLeaves<std::tuple_element_t<1, Pair>, Tensor>> ys;
  const std::vector<Tensor> outputs = internal::scan_flat(
      [&](const std::vector<Tensor>& leaves) {
        const auto [carry, y] = internal::call_with_leaves(step, leaves, initial, sequences);
        return internal::StepResult{internal::leaves_named(carry, internal::kCarryName),
                                    internal::kept_result(y, ys)};
      },
      internal::leaves_named(initial, internal::kCarryName),
      internal::leaves_named(sequences, "sequence"), options, location);
  size_t next = 0;
  auto last = internal::unflatten(initial, outputs, next);
  return std::pair(std::move(last), internal::unflatten(ys.value(), outputs, next));
}

// Without sequences: `step(carry)`, `options.length` times.
template <class Step, class Carry>
auto scan(const Step& step, const Carry& initial, const ScanOptions& options,
          std::source_location location = std::source_location::current()) {
  return scan([&](const auto& carry, std::tuple<> /*element*/) { return step(carry); }, initial,
              std::tuple(), options, location);
}

// `while (condition(carry)) carry = step(carry);`, where the condition is a bool scalar. Returns
// the last carry. It has no reverse mode; `scan` has.
template <class Condition, class Step, class Carry>
auto while_loop(const Condition& condition, const Step& step, const Carry& initial,
                std::source_location location = std::source_location::current()) {
  const std::vector<Tensor> outputs = internal::while_loop_flat(
      [&](const std::vector<Tensor>& leaves) {
        return internal::result_leaves(internal::call_with_leaves(condition, leaves, initial));
      },
      [&](const std::vector<Tensor>& leaves) {
        return internal::StepResult{internal::leaves_named(
            internal::call_with_leaves(step, leaves, initial), internal::kCarryName)};
      },
      internal::leaves_named(initial, internal::kCarryName), location);
  return internal::unflatten(initial, outputs);
}

}  // namespace plait
