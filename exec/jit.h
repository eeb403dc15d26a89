#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeindex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/exec/options.h"
#include "plait/exec/program.h"
#include "plait/graph/error.h"
#include "plait/trace/capture.h"
#include "plait/trace/tree.h"

namespace plait {
namespace internal {

template <class Tree>
concept ArrayTree = std::is_same_v<WithLeaves<Tree, Array>, Tree>;

// The arguments of one call. Among calls with the same C++ types, equal signatures mean equal
// paths and tensor types. Spelling the paths out would cost more than a small program's launch.
struct JitArguments {
  std::vector<Array> arrays;
  std::string signature;

  template <class Tree>
  void add(const Tree& tree) {
    if constexpr (std::is_same_v<Tree, Array>) {
      arrays.push_back(tree);
      add_number(static_cast<int64_t>(tree.dtype()));
      add_number(tree.type().rank());
      for (const int64_t size : tree.shape()) add_number(size);
    } else if constexpr (std::is_same_v<Tree, std::string>) {
      add_number(std::ssize(tree));
      signature += tree;
    } else if constexpr (TupleLike<Tree>) {
      std::apply([this](const auto&... children) { (this->add(children), ...); }, tree);
    } else {
      add_number(std::ssize(tree));
      for (const auto& child : tree) add(child);
    }
  }

  void add_number(int64_t number) {
    signature.append(reinterpret_cast<const char*>(&number), sizeof number);
  }
};

}  // namespace internal

// What `jit` returns. Copies share their programs, and threads may call it at the same time.
template <class Fn>
class Jitted {
 public:
  Jitted(Fn fn, const CompileOptions& options)
      : state_(std::make_shared<State>(std::move(fn), options)) {}

  // On trees of Arrays, runs the function and returns an absl::StatusOr of its result, with Arrays
  // for Tensors. On trees of Tensors, inside a trace, just calls it.
  template <class... Trees>
  auto operator()(const Trees&... arguments) const {
    if constexpr ((internal::ArrayTree<Trees> && ...)) {
      using Traced = std::invoke_result_t<const Fn&, internal::WithLeaves<Trees, Tensor>...>;
      return run<internal::WithLeaves<std::decay_t<Traced>, Array>>(arguments...);
    } else {
      return std::as_const(state_->fn)(arguments...);
    }
  }

 private:
  struct Entry {
    Program program;
    std::any result_structure;  // a result tree of empty Arrays
  };

  struct State {
    State(Fn function, const CompileOptions& compile_options)
        : fn(std::move(function)), options(compile_options) {}

    Fn fn;
    CompileOptions options;
    std::recursive_mutex mutex;  // `fn` runs under it, and may call this object
    std::map<std::pair<std::type_index, std::string>, Entry> entries;
  };

  template <class Result, class... Trees>
  absl::StatusOr<Result> run(const Trees&... arguments) const try {
    internal::JitArguments flat;
    (flat.add(arguments), ...);
    const absl::StatusOr<const Entry*> entry =
        find_or_compile<Result>(std::move(flat.signature), arguments...);
    if (!entry.ok()) return entry.status();
    const absl::StatusOr<std::vector<Array>> outputs = (*entry)->program.run(flat.arrays);
    if (!outputs.ok()) return outputs.status();
    return internal::unflatten(std::any_cast<const Result&>((*entry)->result_structure), *outputs);
  } catch (...) {
    return internal::current_exception_status();
  }

  template <class Result, class... Trees>
  absl::StatusOr<const Entry*> find_or_compile(std::string signature,
                                               const Trees&... arguments) const {
    std::pair key(std::type_index(typeid(void(Trees...))), std::move(signature));
    const std::lock_guard lock(state_->mutex);
    if (const auto found = state_->entries.find(key); found != state_->entries.end()) {
      return &found->second;
    }
    Result structure;
    const absl::StatusOr<Graph> graph = capture(
        [&](auto&&... tensors) {
          auto result = std::as_const(state_->fn)(std::forward<decltype(tensors)>(tensors)...);
          structure = tree_map([](const Tensor&) { return Array(); }, result);
          return result;
        },
        arguments...);
    if (!graph.ok()) return graph.status();
    absl::StatusOr<Program> program = compile(*graph, state_->options);
    if (!program.ok()) return program.status();
    Entry entry = {*std::move(program), std::move(structure)};
    return &state_->entries.emplace(std::move(key), std::move(entry)).first->second;
  }

  std::shared_ptr<State> state_;
};

// `fn` as a function of Arrays. The first call with each set of argument paths and types captures
// and compiles it; whatever else `fn` reads is fixed then.
template <class Fn>
Jitted<Fn> jit(Fn fn, const CompileOptions& options = {}) {
  return Jitted<Fn>(std::move(fn), options);
}

}  // namespace plait
