// What depends on how a test was started: by `bazel test`, by `bazel run` or directly.
#pragma once

#include <string>

namespace plait::internal {

// Where the golden file `path` is for this process.
std::string locate_golden(const std::string& path);

// `bazel test` shows a test only links to, or copies of, its declared data.
bool is_under_bazel_test();

// The shell command that runs this program again and updates its golden files.
std::string update_command();

}  // namespace plait::internal
