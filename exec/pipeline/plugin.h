// Passes in a shared library, for `plait rewrite --plugin`. docs/passes.md is the manual.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plait/rewrite/passes/pass.h"

// Once in the library, outside any namespace. Each argument is an expression that gives a Pass.
#define PLAIT_EXPORT_PASSES(...)                                                            \
  extern "C" [[gnu::visibility("default")]] void plait_serve_passes_1(const char* folder) { \
    ::plait::internal::serve_passes([] { return std::vector<::plait::Pass>{__VA_ARGS__}; }, \
                                    folder);                                                \
  }

namespace plait::internal {

// The command and a plugin each have their own copy of Plait, and perhaps their own process. So
// they share only the files of a folder: a request, and its reply.
void serve_passes(const std::function<std::vector<Pass>()>& passes, const char* folder) noexcept;

// The other side. `serve` has a plugin answer the request in a folder.
std::vector<Pass> remote_passes(const std::string& plugin,
                                const std::function<void(const std::string& folder)>& serve);

}  // namespace plait::internal
