#include "plait/golden.h"

#include <filesystem>
#include <functional>
#include <iostream>
#include <mutex>
#include <set>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/file_kinds.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/save.h"
#include "plait/tools/golden/environment.h"
#include "plait/tools/golden/line_diff.h"

namespace plait {
namespace internal {
namespace {

struct Subject {
  // How the value differs from the file, or "". Throws if the file cannot be read.
  std::function<std::string(const std::string& file)> compare;
  std::function<std::string()> content;
};

// Why the file does not hold the subject, or "" if it does.
std::string find_mismatch(const std::string& file, const Subject& subject) {
  std::error_code error;
  if (!std::filesystem::exists(file, error) && !error) {
    return is_under_bazel_test() ? "but that file is missing, or is not in the test's `data`.\n"
                                 : "but that file is missing.\n";
  }
  const absl::StatusOr<std::string> difference = guarded([&] { return subject.compare(file); });
  if (!difference.ok()) {
    return absl::StrCat("but they cannot be compared: ", difference.status().message(), "\n");
  }
  return difference->empty() ? ""
                             : "which differs from the file (-) like this (+):\n" + *difference;
}

// Makes the file hold the subject. Returns why it did not, or "".
std::string update(const std::string& file, const Subject& subject) {
  static std::mutex mutex;
  static std::set<std::string> settled;  // the files that hold some check's value
  const std::scoped_lock lock(mutex);
  const std::string mismatch = find_mismatch(file, subject);
  const std::filesystem::path path = resolve_path(file);
  if (!mismatch.empty()) {
    if (settled.contains(path)) {
      return mismatch + "It is not updated, since an earlier check expects what it holds now.";
    }
    const std::string content = subject.content();
    std::filesystem::create_directories(path.parent_path());
    replace_file(path, {content});
    std::cout << "Updated " << path.string() << '\n';
  }
  settled.insert(path);
  return "";
}

std::string check(const std::string& path, const Subject& subject) {
  check_path("matches_golden", path);
  const std::string file = locate_golden(path);
  if (is_update_requested() && !is_under_bazel_test()) return update(file, subject);
  const std::string mismatch = find_mismatch(file, subject);
  if (mismatch.empty()) return "";
  return absl::StrCat(mismatch, is_update_requested() ? "`bazel test` cannot write sources. " : "",
                      "If the change is meant, update the golden files and read them:\n  ",
                      update_command());
}

bool matches(const std::string& path, const Subject& subject, std::ostream* explanation) {
  const absl::StatusOr<std::string> problem = guarded([&] { return check(path, subject); });
  if (explanation != nullptr) {
    *explanation << (problem.ok() ? *problem : absl::StrCat("but ", problem.status().message()));
  }
  return problem.ok() && problem->empty();
}

// Without what an editor or a checkout on Windows may add or take away.
std::string normalized(std::string_view text) {
  std::string lines = absl::StrReplaceAll(
      absl::StripPrefix({text.data(), text.size()}, "\xef\xbb\xbf"), {{"\r\n", "\n"}});
  if (lines.ends_with('\n')) lines.pop_back();
  return lines;
}

}  // namespace

GoldenMatcher::GoldenMatcher(std::string path) : path_(std::move(path)) {}

bool GoldenMatcher::MatchAndExplain(const Graph& graph, std::ostream* explanation) const {
  const auto compare = [&](const std::string& file) {
    return to_text(value_or_throw(diff(value_or_throw(load(file)), graph)));
  };
  const auto content = [&] {
    check_path_suits_graph(locate_golden(path_));
    check_graph(graph.data());
    return write_text_form(graph.data(), {.provenance = false}, nullptr);
  };
  return matches(path_, {compare, content}, explanation);
}

bool GoldenMatcher::MatchAndExplain(std::string_view text, std::ostream* explanation) const {
  const auto compare = [&](const std::string& file) {
    return line_diff(normalized(read_file(file)), normalized(text));
  };
  return matches(path_, {compare, [&] { return std::string(text); }}, explanation);
}

void GoldenMatcher::DescribeTo(std::ostream* out) const {
  *out << "matches the golden file " << path_;
}

void GoldenMatcher::DescribeNegationTo(std::ostream* out) const {
  *out << "does not match the golden file " << path_;
}

}  // namespace internal

internal::GoldenMatcher matches_golden(std::string path) {
  return internal::GoldenMatcher(std::move(path));
}

absl::StatusOr<Graph> load_golden(const std::string& path) {
  return load(internal::locate_golden(path));
}

}  // namespace plait
