#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

namespace plait::test {

// How often `body` calls each function of CUDA's runtime and driver on this thread, itself or
// through a library. Empty, and `body` is not run, where CUPTI is missing.
std::optional<std::map<std::string, int>> count_cuda_calls(const std::function<void()>& body);

}  // namespace plait::test
