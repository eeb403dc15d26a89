#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/exec/jit_axes.h"
#include "plait/exec/jit_cache.h"
#include "plait/exec/options.h"
#include "plait/exec/program.h"
#include "plait/graph/core/error.h"
#include "plait/trace/capture.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/tree.h"

namespace plait {
namespace internal {

template <class T>
concept Number = std::is_arithmetic_v<T>;

template <class T>
concept ArraysOrNumber = Number<T> || TreeOf<T, Array>;

// The types that the argument at `position` is captured with.
template <class Tree>
auto types_to_capture(const NamedAxes& axes, const Tree& tree, size_t position) {
  return map_leaves(tree, argument_name(position), [&](const std::string& path, const Array& leaf) {
    return with_named_axes(axes, path, leaf.type());
  });
}

// The arguments of one call. Among calls with the same C++ types, equal signatures mean equal
// paths and tensor types. Spelling the paths out would cost more than a small program's launch.
struct JitArguments {
  std::vector<Array> arrays;
  std::string signature;

  // Only an argument with named axes needs its paths.
  template <class Tree>
  void add_argument(const NamedAxes& axes, const Tree& tree, size_t position) {
    if (axes.empty() || !names_axes_of(axes, position)) return add(tree);
    add(types_to_capture(axes, tree, position));
    for (Array& leaf : tree_leaves<Array>(tree)) arrays.push_back(std::move(leaf));
  }

  template <class Tree>
  void add(const Tree& tree) {
    if constexpr (std::is_same_v<Tree, Array>) {
      arrays.push_back(tree);
      add(tree.type());
    } else if constexpr (std::is_same_v<Tree, TensorType>) {
      add_number(static_cast<int64_t>(tree.dtype));
      add_number(tree.rank());
      for (const int64_t size : tree.shape) add_number(size);
    } else if constexpr (std::is_same_v<Tree, std::string>) {
      add_number(std::ssize(tree));
      signature += tree;
    } else if constexpr (TreeStruct<Tree>) {
      add(tree.plait_fields());
    } else if constexpr (TupleLike<Tree>) {
      std::apply([this](const auto&... children) { (this->add(children), ...); }, tree);
    } else {
      static_assert(!is_instance_of<Tree, Named>, "jit takes no named argument; pass its .tree");
      add_number(std::ssize(tree));
      for (const auto& child : tree) add(child);
    }
  }

  template <Number T>
  void add_number(T number) {
    // A long double has bytes that mean nothing.
    const std::conditional_t<std::is_floating_point_v<T>, double, T> bits = number;
    signature.append(reinterpret_cast<const char*>(&bits), sizeof bits);
  }
};

template <class Argument>
bool holds_f64(const Argument& argument) {
  bool found = false;
  if constexpr (!Number<Argument>) {
    tree_map([&](const auto& leaf) { return found = found || leaf.dtype() == f64; }, argument);
  }
  return found;
}

// A float is f64 only beside other f64s, since it would make the whole program f64.
template <Number T, class... Arguments>
DType type_for_number(const Arguments&... arguments) {
  if (std::is_floating_point_v<T>) return (holds_f64(arguments) || ...) ? f64 : f32;
  return std::is_same_v<T, bool> ? boolean : i64;
}

// Fails if the type cannot hold it.
Array scalar_array(Scalar number, DType dtype);

// Which arguments of a call are numbers that `Fn` takes as numbers. The others are Tensors to it.
template <class Fn, class... Arguments>
class JitCall {
  static_assert(sizeof...(Arguments) <= 64, "put some of the arguments in a tuple");

  template <class Argument>
  static auto as_tensors() {
    if constexpr (Number<Argument>) {
      return std::type_identity<Tensor>();
    } else {
      return std::type_identity<WithLeaves<Argument, Tensor>>();
    }
  }

  template <uint64_t kMask, size_t... I>
  static constexpr uint64_t find_fixed(std::index_sequence<I...> positions) {
    constexpr uint64_t kNumbers = ((uint64_t{Number<Arguments>} << I) | ... | 0);
    using Works = std::disjunction<
        std::bool_constant<kMask == kNumbers>,
        std::is_invocable<const Fn&,
                          std::conditional_t<(kMask >> I & 1) != 0, Arguments,
                                             typename decltype(as_tensors<Arguments>())::type>...>>;
    if constexpr (Works::value) {
      return kMask;
    } else {
      constexpr uint64_t kNextSubset = (kMask - kNumbers) & kNumbers;
      return find_fixed<kNextSubset>(positions);
    }
  }

 public:
  static constexpr bool is_fixed(size_t position) {
    return (find_fixed<0>(std::index_sequence_for<Arguments...>()) >> position & 1) != 0;
  }

  // Inside a trace, trees are passed on as they are.
  template <size_t... I>
  static constexpr bool is_callable(std::index_sequence<I...>) {
    [[maybe_unused]] constexpr bool kRuns = (ArraysOrNumber<Arguments> && ...);
    return std::is_invocable_v<
        const Fn&,
        std::conditional_t<is_fixed(I) || (!kRuns && !Number<Arguments>), const Arguments&,
                           typename decltype(as_tensors<Arguments>())::type>...>;
  }
};

template <class Fn, class... Arguments>
constexpr Misuse jit_misuse() {
  constexpr Misuse kInTrees =
      tree_misuse<std::conditional_t<Number<Arguments>, Tensor, Arguments>...>;
  if constexpr (kInTrees != Misuse::none) {
    return kInTrees;
  } else {
    constexpr bool kFits =
        JitCall<Fn, Arguments...>::is_callable(std::index_sequence_for<Arguments...>());
    return kFits ? Misuse::none : Misuse::wrong_arguments;
  }
}

}  // namespace internal

// What `jit` returns. Copies share their programs, and threads may call it at the same time.
template <class Fn>
class Jitted {
 public:
  Jitted(Fn fn, const CompileOptions& options, const NamedAxes& axes)
      : state_(std::make_shared<State>(std::move(fn), options, axes)) {}

  // On trees of Arrays, and numbers, runs the function and returns an absl::StatusOr of its result,
  // with Arrays for Tensors. On trees of Tensors, inside a trace, just calls it.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    constexpr internal::Misuse kMisuse = internal::jit_misuse<Fn, Arguments...>();
    if constexpr (kMisuse != internal::Misuse::none) {
      return internal::reject<kMisuse>();
    } else if constexpr ((internal::ArraysOrNumber<Arguments> && ...)) {
      return run(std::index_sequence_for<Arguments...>(), arguments...);
    } else {
      return trace(std::index_sequence_for<Arguments...>(), arguments...);
    }
  }

 private:
  struct State {
    State(Fn function, const CompileOptions& options, const NamedAxes& axes)
        : fn(std::move(function)), cache(options, axes) {}

    Fn fn;
    internal::JitCache cache;
  };

  // `fixed`, if the function takes this argument as a number, and otherwise `tensors`.
  template <bool kIsFixed, class Argument, class Tensors>
  static decltype(auto) either(const Argument& fixed, Tensors&& tensors) {
    if constexpr (kIsFixed) {
      return fixed;  // NOLINT(bugprone-return-const-ref-from-parameter): callers pass parameters
    } else {
      return std::forward<Tensors>(tensors);
    }
  }

  // The argument as a tree of Arrays or of Tensors, which is empty for a fixed number.
  template <bool kIsFixed, class Argument, class Make, class... All>
  static decltype(auto) as_tree(const Argument& argument, const Make& make, const All&... all) {
    if constexpr (kIsFixed) {
      return std::tuple<>();
    } else if constexpr (internal::Number<Argument>) {
      return make(argument, internal::type_for_number<Argument>(all...));
    } else {
      return argument;  // NOLINT(bugprone-return-const-ref-from-parameter): as above
    }
  }

  template <size_t... I, class... Arguments>
  auto trace(std::index_sequence<I...>, const Arguments&... arguments) const {
    using Call = internal::JitCall<Fn, Arguments...>;
    const auto make = [](Scalar number, DType dtype) { return full({}, number, dtype); };
    return std::as_const(state_->fn)(either<Call::is_fixed(I)>(
        arguments, as_tree<Call::is_fixed(I)>(arguments, make, arguments...))...);
  }

  template <size_t... I, class... Arguments>
  auto run(std::index_sequence<I...> positions, const Arguments&... arguments) const {
    using Call = internal::JitCall<Fn, Arguments...>;
    const auto call = [&](auto&&... tensors) {
      return std::as_const(state_->fn)(
          either<Call::is_fixed(I)>(arguments, std::forward<decltype(tensors)>(tensors))...);
    };
    using Traced = std::invoke_result_t<
        decltype(call), internal::WithLeaves<std::decay_t<decltype(as_tree<Call::is_fixed(I)>(
                                                 arguments, internal::scalar_array, arguments...))>,
                                             Tensor>...>;
    using Result = internal::WithLeaves<Traced, Array>;
    try {
      internal::JitArguments flat;
      [[maybe_unused]] const auto add_if = [&](auto is_fixed, const auto& argument) {
        if constexpr (decltype(is_fixed)::value) flat.add_number(argument);
      };
      (add_if(std::bool_constant<Call::is_fixed(I)>(), arguments), ...);
      return run_trees<Result>(
          positions, typeid(void(Arguments...)), flat, call,
          as_tree<Call::is_fixed(I)>(arguments, internal::scalar_array, arguments...)...);
    } catch (...) {
      return absl::StatusOr<Result>(internal::current_exception_status());
    }
  }

  template <class Result, size_t... I, class Call, class... Trees>
  absl::StatusOr<Result> run_trees(std::index_sequence<I...>, std::type_index types,
                                   internal::JitArguments& flat, const Call& call,
                                   const Trees&... trees) const {
    [[maybe_unused]] const NamedAxes& axes = state_->cache.axes();
    (flat.add_argument(axes, trees, I), ...);
    const internal::JitCache::Key key(types, std::move(flat.signature));
    auto entry = state_->cache.find(key);
    if (entry == nullptr) {
      const auto compiled = state_->cache.find_or_compile(key, [&](std::any& structure) {
        return capture(
            [&](auto&&... tensors) {
              auto result = call(std::forward<decltype(tensors)>(tensors)...);
              structure = tree_map([](const Tensor&) { return Array(); }, result);
              return result;
            },
            internal::types_to_capture(axes, trees, I)...);
      });
      if (!compiled.ok()) return compiled.status();
      entry = *compiled;
    }
    const absl::StatusOr<std::vector<Array>> outputs = entry->program.run(flat.arrays);
    if (!outputs.ok()) return outputs.status();
    return internal::unflatten(std::any_cast<const Result&>(entry->result_structure), *outputs);
  }

  std::shared_ptr<State> state_;
};

// `fn` as a function of Arrays and numbers. The first call with each set of argument paths and
// types captures and compiles it; whatever else `fn` reads is fixed then, so pass all that changes.
// A number is a scalar input where `fn` takes a Tensor. Where it takes a number, each value gets a
// program of its own. One capture serves all sizes of the `axes` that are within their bounds.
template <class Fn>
Jitted<Fn> jit(Fn fn, const CompileOptions& options = {}, const NamedAxes& axes = {}) {
  return Jitted<Fn>(std::move(fn), options, axes);
}

}  // namespace plait
