#include "plait/tools/golden/environment.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace plait::internal {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Only `bazel run` sets it.
std::string workspace() { return variable("BUILD_WORKSPACE_DIRECTORY"); }

std::string shell_word(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/._-:@+").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

}  // namespace

std::string locate_golden(const std::string& path) {
  return std::filesystem::path(workspace()) / path;
}

bool is_under_bazel_test() { return !variable("TEST_TARGET").empty() && workspace().empty(); }

std::string update_command() {
  if (const std::string target = variable("TEST_TARGET"); !target.empty()) {
    const std::string bazel = variable("PLAIT_BAZEL");
    return absl::StrCat("PLAIT_UPDATE_GOLDEN=1 ", bazel.empty() ? "bazel" : bazel, " run ",
                        shell_word(target));
  }
  std::error_code ignored;
  const std::string folder =
      workspace().empty() ? std::filesystem::current_path(ignored).string() : workspace();
  return absl::StrCat("cd ", shell_word(folder), " && PLAIT_UPDATE_GOLDEN=1 ",
                      shell_word(std::filesystem::read_symlink("/proc/self/exe", ignored)));
}

}  // namespace plait::internal
