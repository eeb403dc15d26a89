// The matcher itself, on files in a folder of the test's own, as each way to start a test sees it.
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "plait/golden.h"
#include "plait/graph/io/file.h"
#include "plait/graph/io/text.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

std::string text_with(const std::string& op) {
  return "graph { input %x: f32[2]  %y = " + op + "(%x)  output y = %y }";
}
Graph graph_with(const std::string& op) { return value_of(parse_text(text_with(op))); }

// What a failure would say, or "" for a match.
template <class Value>
std::string complaint(const Value& value, const std::string& path) {
  ::testing::StringMatchResultListener listener;
  const bool matches = ::testing::ExplainMatchResult(matches_golden(path), value, &listener);
  EXPECT_EQ(matches, listener.str().empty());
  return listener.str();
}

class GoldenFile : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name :
         {"BUILD_WORKSPACE_DIRECTORY", "PLAIT_BAZEL", "PLAIT_UPDATE_GOLDEN", "TEST_TARGET"}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      unsetenv(name);
    }
    fs::create_directories(folder_);
    fs::current_path(folder_);
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
    fs::current_path(start_);
    fs::remove_all(folder_);
  }

  static void set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }
  static void write(const std::string& path, const std::string& text) {
    std::ofstream(path) << text;
  }

 private:
  static std::string new_name() {
    static int count = 0;
    return "plait golden " + std::to_string(getpid()) + " " + std::to_string(count++);
  }

  fs::path start_ = fs::current_path();
  fs::path folder_ = fs::absolute(::testing::TempDir()) / new_name();
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(GoldenFile, MatchesByStructure) {
  write("g.txt", "# by hand\r\ngraph { input %x: f32[2]\r\n %e = exp(%x) output y = %e }");
  EXPECT_THAT(graph_with("exp"), matches_golden("g.txt"));
  EXPECT_THAT(graph_with("tanh"), Not(matches_golden("g.txt")));
  EXPECT_EQ(value_of(load_golden("g.txt")).inputs()[0].name, "x");
}

TEST_F(GoldenFile, TwoSwappedInputsDoNotMatch) {
  write("g.txt", "graph { input %x: f32[] input %y: f32[] %d = subtract(%x, %y) output d = %d }");
  const Graph swapped = value_of(
      parse_text("graph { input %y: f32[] input %x: f32[] %d = subtract(%y, %x) output d = %d }"));
  EXPECT_THAT(complaint(swapped, "g.txt"), HasSubstr("position 1 became 0, where %x was"));
}

TEST_F(GoldenFile, AFailureShowsTheDiffAndTheCommand) {
  write("g.txt", text_with("exp"));
  EXPECT_THAT(
      complaint(graph_with("tanh"), "g.txt"),
      AllOf(HasSubstr("changed op\n- %1: f32[2] = exp(%x)\n+ %1: f32[2] = tanh(%x)\n"),
            HasSubstr("cd '" + fs::current_path().string() + "' && PLAIT_UPDATE_GOLDEN=1 /"),
            HasSubstr("matcher_test")));
  set("TEST_TARGET", "//my:test");
  EXPECT_THAT(complaint(graph_with("tanh"), "g.txt"),
              ::testing::EndsWith("\n  PLAIT_UPDATE_GOLDEN=1 bazel run //my:test"));
  set("PLAIT_BAZEL", "tools/bazel");
  EXPECT_THAT(complaint(graph_with("tanh"), "g.txt"), HasSubstr("=1 tools/bazel run //my:test"));
  EXPECT_EQ(internal::read_file("g.txt"), text_with("exp"));
}

TEST_F(GoldenFile, AMissingOrBrokenFileFails) {
  set("PLAIT_UPDATE_GOLDEN", "0");
  EXPECT_THAT(complaint(graph_with("exp"), "g.txt"), HasSubstr("missing"));
  EXPECT_THAT(complaint("", "g.txt"), HasSubstr("missing"));
  EXPECT_FALSE(fs::exists("g.txt"));
  EXPECT_TRUE(fails_with(load_golden("g.txt").status(), {"g.txt"}));
  write("g.txt", "graph {\n<<<<<<< HEAD");
  EXPECT_THAT(complaint(graph_with("exp"), "g.txt"), HasSubstr("g.txt:2:1"));
  write("g.txt", "");
  EXPECT_THAT(complaint(Graph(), "g.txt"), HasSubstr("cannot be compared"));
  EXPECT_THAT(complaint(Graph(), ""), HasSubstr("matches_golden"));
}

TEST_F(GoldenFile, AnUpdateWritesOnlyWhatDiffers) {
  write("same.txt", "# a comment\n" + text_with("exp"));
  write("other.txt", text_with("tanh"));
  write("broken.txt", "graph {");
  set("PLAIT_UPDATE_GOLDEN", "1");
  for (const char* path : {"same.txt", "other.txt", "broken.txt", "new/folder/g.txt"}) {
    EXPECT_THAT(graph_with("exp"), matches_golden(path));
    EXPECT_TRUE(value_of(diff(value_of(load_golden(path)), graph_with("exp"))).empty()) << path;
  }
  EXPECT_EQ(internal::read_file("same.txt"), "# a comment\n" + text_with("exp"));
}

TEST_F(GoldenFile, AnUpdateFailsIfTwoChecksDisagreeOrItCannotWrite) {
  set("PLAIT_UPDATE_GOLDEN", "1");
  EXPECT_THAT(graph_with("exp"), matches_golden("g.txt"));
  EXPECT_THAT(complaint(graph_with("tanh"), "./g.txt"), HasSubstr("an earlier check"));
  EXPECT_THAT(internal::read_file("g.txt"), HasSubstr("exp"));
  EXPECT_THAT(complaint(graph_with("exp"), "g.txt/below.txt"), HasSubstr("g.txt"));
}

TEST_F(GoldenFile, BazelRunUsesTheWorkspaceAndBazelTestNeverWrites) {
  set("PLAIT_UPDATE_GOLDEN", "1");
  set("TEST_TARGET", "//my:test");
  EXPECT_THAT(complaint(graph_with("exp"), "g.txt"),
              AllOf(HasSubstr("`data`"), HasSubstr("`bazel test` cannot write")));
  set("BUILD_WORKSPACE_DIRECTORY", fs::current_path() / "workspace");
  EXPECT_THAT(graph_with("exp"), matches_golden("g.txt"));
  EXPECT_TRUE(fs::exists("workspace/g.txt"));
  EXPECT_FALSE(fs::exists("g.txt"));
  EXPECT_EQ(value_of(load_golden("g.txt")).num_nodes(), 1);
}

TEST_F(GoldenFile, TextComparesByLines) {
  write("plan.txt", "\xef\xbb\xbfone\r\ntwo\r\nthree\r\nfour");
  EXPECT_THAT(std::string("one\ntwo\nthree\nfour\n"), matches_golden("plan.txt"));
  EXPECT_THAT(complaint("zero\none\nthree\nfour \n", "plan.txt"),
              HasSubstr(":\n+1: zero\n-2: two\n-4: four\n+4: four \nIf"));
  EXPECT_THAT(complaint("one\ntwo\nthree\nfour\n\n", "plan.txt"), HasSubstr("+5: \n"));
  set("PLAIT_UPDATE_GOLDEN", "1");
  EXPECT_THAT("five\n", matches_golden("plan.txt"));
  EXPECT_EQ(internal::read_file("plan.txt"), "five\n");
}

TEST_F(GoldenFile, ALongGraphDoesNotBuryTheDiff) {
  std::string text = "graph { input %v0: f32[2]\n";
  for (int i = 0; i < 1000; ++i) {
    text += "%v" + std::to_string(i + 1) + " = exp(%v" + std::to_string(i) + ")\n";
  }
  const std::string printed = ::testing::PrintToString(value_of(parse_text(text + "}")));
  EXPECT_THAT(printed, HasSubstr("and 985 more lines"));
}

TEST_F(GoldenFile, ArraysAreWrittenOnceAndThenHeldToATolerance) {
  const auto pair = [](double last) { return value_of(Array::from_values({f32, {2}}, {1, last})); };
  const std::map<std::string, Array> named = {{"a", pair(2)}, {"b", pair(3)}};
  set("PLAIT_UPDATE_GOLDEN", "1");
  EXPECT_EQ(complaint(pair(2), "new/one.npy"), "");
  EXPECT_EQ(complaint(named, "new/two.safetensors"), "");
  EXPECT_THAT(complaint(pair(2), "one.txt"), HasSubstr("must end in"));
  set("PLAIT_UPDATE_GOLDEN", "0");
  EXPECT_EQ(complaint(pair(2.000001), "new/one.npy"), "");
  EXPECT_THAT(complaint(pair(2.1), "new/one.npy"), HasSubstr("Element [1] is 2.1, not 2"));
  EXPECT_THAT(pair(2.1), matches_golden("new/one.npy", {.absolute = 0.2}));
  EXPECT_EQ(complaint(named, "new/two.safetensors"), "");
  EXPECT_THAT(complaint(std::map<std::string, Array>{{"a", pair(2)}}, "new/two.safetensors"),
              HasSubstr("b: It is missing"));
}

}  // namespace
}  // namespace plait::test
