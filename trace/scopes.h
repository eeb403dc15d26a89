// Settings that hold for a block of a traced function.
#pragma once

#include <cstdint>
#include <memory>
#include <source_location>
#include <string>

#include "plait/graph/autocast_policy.h"
#include "plait/graph/core/type.h"

namespace plait {
namespace internal {
struct BlockSettings;

// Puts the innermost trace's settings back at the end of a block.
class SettingsGuard {
 public:
  SettingsGuard(const char* name, std::source_location location);
  SettingsGuard(const SettingsGuard&) = delete;
  SettingsGuard& operator=(const SettingsGuard&) = delete;
  ~SettingsGuard();

 private:
  uint64_t trace_;
  std::unique_ptr<BlockSettings> saved_;
};

}  // namespace internal

struct AutocastOptions {
  DType dtype = f16;  // or bf16
  // False makes a region that keeps its types, whatever scope is applied around it.
  bool enabled = true;
  AutocastPolicy policy = {};
  // Reaches into grad and vjp too, as torch.autocast does: a scope around `grad(f)` then means
  // `grad(autocast(f))`.
  bool always_first = false;
  // For `autocast(f)` and `autocast(graph)`: casts each result back to the type that it has
  // without autocast.
  bool restore_output_types = false;
};

// Applies autocast to the ops recorded while it lives. The innermost scope wins.
class [[nodiscard]] AutocastScope {
 public:
  explicit AutocastScope(const AutocastOptions& options,
                         std::source_location location = std::source_location::current());
  explicit AutocastScope(DType dtype,
                         std::source_location location = std::source_location::current())
      : AutocastScope(AutocastOptions{.dtype = dtype}, location) {}

 private:
  internal::SettingsGuard guard_;
};

// Labels the ops recorded while it lives. Nested labels join as "block3/attention".
class [[nodiscard]] NameScope {
 public:
  explicit NameScope(const std::string& name,
                     std::source_location location = std::source_location::current());

 private:
  internal::SettingsGuard guard_;
};

}  // namespace plait
