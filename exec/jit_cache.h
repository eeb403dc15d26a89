// The programs of one `jit` function.
#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <typeindex>
#include <utility>

#include "absl/status/statusor.h"
#include "plait/exec/jit_axes.h"
#include "plait/exec/options.h"
#include "plait/exec/program.h"

namespace plait::internal {

// Keeps those that were used last. Thread-safe.
class JitCache {
 public:
  // The arguments' C++ types, and what else tells one call's program from another's.
  using Key = std::pair<std::type_index, std::string>;
  struct Entry {
    Program program;
    std::any result_structure;  // a result tree of empty Arrays
  };
  using Capture = std::function<absl::StatusOr<Graph>(std::any& result_structure)>;

  JitCache(CompileOptions options, NamedAxes axes)
      : options_(std::move(options)), axes_(std::move(axes)) {}

  const NamedAxes& axes() const { return axes_; }

  // Null if there is none. It never waits for a compilation.
  std::shared_ptr<const Entry> find(const Key& key);
  absl::StatusOr<std::shared_ptr<const Entry>> find_or_compile(const Key& key,
                                                               const Capture& capture);

 private:
  struct Slot {
    std::shared_ptr<const Entry> entry;
    uint64_t last_use = 0;
  };

  void make_room();

  CompileOptions options_;
  NamedAxes axes_;
  // The user's function runs under it, so need not be thread-safe, and may call its own `jit`.
  std::recursive_mutex compiling_;
  std::mutex mutex_;  // guards the rest
  std::map<Key, Slot> slots_;
  uint64_t uses_ = 0;
};

}  // namespace plait::internal
