// GoogleTest matchers that compare a graph, arrays or any text with a file, and an array with
// another. docs/golden.md describes them.
//
//   EXPECT_THAT(graph, plait::matches_golden("golden/attention.txt"));
#pragma once

#include <iosfwd>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "plait/debug/values/compare.h"
#include "plait/debug/values/print.h"
#include "plait/graph/diff/diff.h"
#include "plait/graph/graph.h"

namespace plait {
namespace internal {

// GoogleTest knows a matcher by these members, so any copy of it from 1.11 on will do.
// NOLINTBEGIN(readability-identifier-naming)
class GoldenMatcher {
 public:
  using is_gtest_matcher = void;

  explicit GoldenMatcher(std::string path, CompareOptions tolerance);

  bool MatchAndExplain(const Graph& graph, std::ostream* explanation) const;
  bool MatchAndExplain(std::string_view text, std::ostream* explanation) const;
  bool MatchAndExplain(const Array& array, std::ostream* explanation) const;
  bool MatchAndExplain(const std::map<std::string, Array>& arrays, std::ostream* explanation) const;
  void DescribeTo(std::ostream* out) const;
  void DescribeNegationTo(std::ostream* out) const;

 private:
  std::string path_;
  CompareOptions tolerance_;
};

struct ValueMatcher {
  using is_gtest_matcher = void;

  bool MatchAndExplain(const Array& actual, std::ostream* explanation) const;
  void DescribeTo(std::ostream* out) const;
  void DescribeNegationTo(std::ostream* out) const;

  Array expected;
  CompareOptions tolerance;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace internal

// Matches a Graph that `diff` finds the same as the one in the file, a string that equals the
// file's text, or an Array or a map of them that `compare` finds close to the file's. With
// PLAIT_UPDATE_GOLDEN=1, it writes a file that is missing or differs. A relative `path` starts at
// the workspace's root under Bazel, and otherwise at the current directory.
internal::GoldenMatcher matches_golden(std::string path, const CompareOptions& tolerance = {});

// Matches an Array that `compare` finds close to `expected`.
internal::ValueMatcher matches_values(Array expected, const CompareOptions& tolerance = {});

// The graph in the file that `matches_golden(path)` reads, so that a test can run it.
absl::StatusOr<Graph> load_golden(const std::string& path);

}  // namespace plait
