#include "plait/golden.h"

#include <filesystem>
#include <ostream>
#include <utility>

#include "plait/debug/golden_files.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/save.h"
#include "plait/tools/golden/environment.h"

namespace plait {
namespace internal {
namespace {

std::string check(const std::string& path, const GoldenSubject& subject) {
  check_path("matches_golden", path);
  const std::string file = locate_golden(path);
  if (is_update_requested() && !is_under_bazel_test()) return update_golden(file, subject);
  std::string mismatch = find_golden_mismatch(file, subject);
  if (mismatch.empty()) return "";
  if (std::error_code error;
      is_under_bazel_test() && !std::filesystem::exists(file, error) && !error) {
    mismatch = "but that file is missing, or is not in the test's `data`.\n";
  }
  return absl::StrCat(mismatch, is_update_requested() ? "`bazel test` cannot write sources. " : "",
                      "If the change is meant, update the golden files and read them:\n  ",
                      update_command());
}

// `problem` is empty for a match.
bool explain(const absl::StatusOr<std::string>& problem, std::ostream* explanation) {
  if (explanation != nullptr) {
    *explanation << (problem.ok() ? *problem : absl::StrCat("but ", problem.status().message()));
  }
  return problem.ok() && problem->empty();
}

bool matches(const std::string& path, const GoldenSubject& subject, std::ostream* explanation) {
  return explain(guarded([&] { return check(path, subject); }), explanation);
}

}  // namespace

GoldenMatcher::GoldenMatcher(std::string path, CompareOptions tolerance)
    : path_(std::move(path)), tolerance_(tolerance) {}

bool GoldenMatcher::MatchAndExplain(const Graph& graph, std::ostream* explanation) const {
  return matches(path_, golden_subject(graph), explanation);
}

bool GoldenMatcher::MatchAndExplain(std::string_view text, std::ostream* explanation) const {
  return matches(path_, golden_subject(text), explanation);
}

bool GoldenMatcher::MatchAndExplain(const Array& array, std::ostream* explanation) const {
  return MatchAndExplain(std::map<std::string, Array>{{"", array}}, explanation);
}

bool GoldenMatcher::MatchAndExplain(const std::map<std::string, Array>& arrays,
                                    std::ostream* explanation) const {
  return matches(path_, golden_subject(arrays, tolerance_), explanation);
}

void GoldenMatcher::DescribeTo(std::ostream* out) const {
  *out << "matches the golden file " << path_;
}

void GoldenMatcher::DescribeNegationTo(std::ostream* out) const {
  *out << "does not match the golden file " << path_;
}

bool ValueMatcher::MatchAndExplain(const Array& actual, std::ostream* explanation) const {
  const auto problem = [&] {
    const CheckResult verdict = value_or_throw(compare(actual, expected, tolerance));
    return verdict.passed ? "" : verdict.text;
  };
  return explain(guarded(problem), explanation);
}

void ValueMatcher::DescribeTo(std::ostream* out) const { *out << "is close to " << expected; }

void ValueMatcher::DescribeNegationTo(std::ostream* out) const {
  *out << "is not close to " << expected;
}

}  // namespace internal

internal::GoldenMatcher matches_golden(std::string path, const CompareOptions& tolerance) {
  return internal::GoldenMatcher(std::move(path), tolerance);
}

internal::ValueMatcher matches_values(Array expected, const CompareOptions& tolerance) {
  return {std::move(expected), tolerance};
}

absl::StatusOr<Graph> load_golden(const std::string& path) {
  return load(internal::locate_golden(path));
}

}  // namespace plait
