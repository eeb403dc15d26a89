// Opens the pages in Chromium, where driver.js uses them, and gives the DOT to Graphviz.
#include "plait/debug/view/view.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "plait/graph/io/file.h"
#include "plait/graph/ir.h"
#include "plait/tests/golden/models.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

namespace fs = std::filesystem;
using internal::to_dot;
using internal::to_html;
using ::testing::HasSubstr;
using ::testing::Not;

const char* const kSample = R"text(graph {
  transform "grad"
  input %x: f32[2,3]
  %half: f16[2,3] = cast(%x) {reason="autocast"} pinned @"model.cc":12 scope="layer/in"
  %t = tanh(%half) @"model.cc":13 scope="layer/act"
  %s = sum(%t) {axes=[1]} scope="layer/act"
  %m = multiply(%t, %t) scope="layer/act" made_by="grad" forward=%t
  %c = checkpoint(%x) {body=graph { input %in: f32[2,3]  %e = exp(%in)  output e = %e }}
  output total = %s
  output slope = %m
  output other = %c
})text";

Graph sample() { return value_of(parse_text(kSample)); }

// driver.js has this name too, as the text form escapes it.
const char* const kOddName =
    "</script><!--<script><img src=x onerror=\"document.title=1\">&amp;\\N'\n\xff\xc3\xa9\\";

Graph with_odd_names() {
  internal::GraphData graph = sample().data();
  graph.inputs[0].name = graph.outputs[0].name = graph.transforms[0] = kOddName;
  graph.nodes[0].provenance = {kOddName, 1, kOddName, kOddName};
  graph.outputs[1].name = "x";
  for (int i = 0; i < 20000; ++i) graph.outputs[1].name += "\xc3\xa9";
  return Graph(graph);
}

// The per-sample gradients of a transformer.
Graph large_graph(int64_t layers) {
  const Model model = transformer(layers);
  return value_of(capture(vmap(grad(autocast(model.loss, bf16)), {.in_axes = {none, 0}}),
                          named("p", model.params),
                          named("x", TensorType{f32, internal::inserted(model.input, 0, 8)})));
}

class ExternalProgram : public ::testing::Test {
 protected:
  // Bazel keeps what a test writes to that folder.
  void SetUp() override {
    const char* kept = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
    fs::create_directories(scratch_);
    folder_ = kept != nullptr ? fs::path(kept) : scratch_;
  }
  void TearDown() override {
    std::error_code ignored;
    fs::remove_all(scratch_, ignored);
  }

  static bool succeeds(const std::string& command) {
    return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  }
  static bool is_installed(const std::string& program) {
    return succeeds("command -v " + program + " >/dev/null");
  }

  // Runs `command` on a file with `content`, in a folder of its own, and returns what it prints.
  std::string output_of(const std::string& command, const std::string& suffix,
                        const std::string& content) {
    const std::string name = ::testing::UnitTest::GetInstance()->current_test_info()->name();
    const std::string input = folder_ / (name + suffix);
    internal::replace_file(input, {content});
    EXPECT_TRUE(succeeds(absl::StrCat("cd '", scratch_.string(), "' && HOME=$PWD ", command, " '",
                                      input, "' >out 2>errors")))
        << errors();
    return internal::read_file(scratch_ / "out");
  }
  std::string errors() const { return internal::read_file(scratch_ / "errors"); }

 private:
  fs::path scratch_ = fs::absolute(::testing::TempDir()) / absl::StrCat("plait_view_", getpid());
  fs::path folder_;
};

class Browser : public ExternalProgram {
 protected:
  void SetUp() override {
    ExternalProgram::SetUp();
    if (!is_installed("chromium")) GTEST_SKIP() << "chromium is not installed";
  }

  // Runs a function of driver.js on `page`.
  ::testing::AssertionResult passes(const std::string& page, const std::string& check) {
    const std::string driver = internal::read_file("tests/view/driver.js");
    // Chromium's sandbox does not start as root or in most containers, and its socket needs a
    // shorter path than Bazel's folders have. It gets no network.
    const std::string dom = output_of(
        "TMPDIR=/tmp chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage "
        "--user-data-dir=profile --disable-background-networking --disable-component-update "
        "--host-resolver-rules='MAP * ~NOTFOUND' --window-size=1400,1000 --dump-dom",
        ".html", absl::StrCat(page, "<script>{", driver, "\nreport(", check, ");}</script>"));
    if (dom.find("<body>passed</body>") != std::string::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << dom.substr(0, 2000) << errors();
  }
};

TEST_F(Browser, ExploresASmallGraph) { EXPECT_TRUE(passes(to_html(sample()), "smallGraph")); }

TEST_F(Browser, ShadesNodesByTimeMemoryAndError) {
  using Unit = internal::Overlay::Unit;
  EXPECT_TRUE(passes(to_html(sample(), "graph",
                             {{Unit::microseconds, {1, 2500, 30, 0, 7}},
                              {Unit::relative_error, {3e-3, 4e-3, 0, 0, HUGE_VAL}}}),
                     "overlays"));
}

TEST_F(Browser, ShowsAnEmptyGraph) { EXPECT_TRUE(passes(to_html(Graph()), "emptyGraph")); }

TEST_F(Browser, KeepsNamesAsText) {
  EXPECT_TRUE(passes(to_html(with_odd_names(), kOddName), "oddNames"));
}

TEST_F(Browser, FoldsALargeGraphByScopes) {
  EXPECT_TRUE(passes(to_html(large_graph(24)), "largeGraphWithScopes"));
}

TEST_F(Browser, DrawsALargeGraphWithoutScopes) {
  internal::GraphData graph = large_graph(24).data();
  for (internal::Node& node : graph.nodes) node.provenance.scope.clear();
  EXPECT_TRUE(passes(to_html(Graph(graph)), "largeGraph"));
}

TEST_F(Browser, ShowsADifference) {
  const Graph after = value_of(parse_text(absl::StrReplaceAll(
      kSample, {{"%s = sum(%t)", "%wide: f32[2,3] = cast(%t) {reason=\"user\"}  %s = sum(%wide)"},
                {"output slope = %m", ""},
                {"exp(", "log("}})));
  EXPECT_TRUE(passes(to_html(value_of(diff(sample(), after))), "difference"));
}

TEST(Page, RefersToNothingOutside) {
  const std::string page = to_html(sample());
  for (const char* reference : {"http:", "https:", " src=", " href=", "url(", "@import"}) {
    EXPECT_THAT(page, Not(HasSubstr(reference)));
  }
}

TEST(View, RefusesAMalformedGraph) {
  internal::GraphData broken;
  broken.outputs.push_back({"y", 7});
  EXPECT_THROW(to_html(Graph(broken)), Error);
  EXPECT_THROW(to_dot(Graph(broken)), Error);
}

class Graphviz : public ExternalProgram {
 protected:
  void SetUp() override {
    ExternalProgram::SetUp();
    if (!is_installed("dot")) GTEST_SKIP() << "graphviz is not installed";
  }

  std::string drawn(const Graph& graph) {
    std::string svg = output_of("dot -Tsvg", ".dot", to_dot(graph));
    EXPECT_THAT(errors(), Not(::testing::ContainsRegex("Warning|Error")));
    return svg;
  }

  static int count(std::string text, const std::string& part) {
    return absl::StrReplaceAll({{part, ""}}, &text);
  }
};

TEST_F(Graphviz, DrawsNodesWiresScopesAndSubgraphs) {
  const std::string svg = drawn(sample());
  EXPECT_EQ(count(svg, "class=\"node\""), 9 + 3);
  EXPECT_EQ(count(svg, "class=\"edge\""), 9 + 2 + 1);
  EXPECT_EQ(count(svg, "fill=\"#ffd3a1\""), 6);  // f16
  for (const char* text : {">tanh<", ">f16[2,3]<", ">layer<", ">act<", ">body of checkpoint<"}) {
    EXPECT_THAT(svg, HasSubstr(text));
  }
  EXPECT_THAT(drawn(Graph()), HasSubstr("<svg"));
  const Graph layer = large_graph(1);
  EXPECT_GT(count(drawn(layer), "class=\"node\""), layer.num_nodes());
}

TEST_F(Graphviz, KeepsNamesAsText) {
  const std::string svg = drawn(with_odd_names());
  EXPECT_EQ(count(svg, "class=\"node\""), 9 + 3);
  EXPECT_THAT(svg, Not(HasSubstr("<img")));
  EXPECT_THAT(svg, Not(HasSubstr("<script")));
  EXPECT_THAT(svg, HasSubstr(R"(=1\&quot;&gt;&amp;amp;\\N&#39;\n\xff)"
                             "\xc3\xa9"
                             R"(\\&quot;</text>)"));
}

}  // namespace
}  // namespace plait::test
