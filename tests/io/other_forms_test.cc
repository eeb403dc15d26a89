// The JSON and pbtxt forms.
#include "absl/strings/str_replace.h"
#include "plait/graph/core/element.h"
#include "plait/graph/io/graph_files.h"
#include "plait/tests/io/sample.h"

namespace plait::internal {
namespace {

absl::StatusOr<Graph> read(const std::string& bytes) {
  WeightsReader weights;
  return guarded([&] { return read_graph(bytes, "g", weights); });
}

absl::StatusOr<Graph> read_changed(Form form, const char* from, const char* to) {
  const std::string text = write_graph(parse(kSample), form, nullptr);
  EXPECT_THAT(text, testing::HasSubstr(from));
  return read(absl::StrReplaceAll(text, {{from, to}}));
}

class OtherForms : public testing::TestWithParam<Form> {
 protected:
  static std::string write(const Graph& graph) { return write_graph(graph, GetParam(), nullptr); }
};

INSTANTIATE_TEST_SUITE_P(, OtherForms, testing::Values(Form::json, Form::pbtxt),
                         [](const auto& test) { return test.index == 0 ? "json" : "pbtxt"; });

TEST_P(OtherForms, LoseNothing) {
  GraphData graph = parse(R"(graph {
    transform "\xff"
    input %"a\x00\xfe\"</script>\n": f32[2]
    %z = checkpoint(%"a\x00\xfe\"</script>\n") {body=graph { input %x: f32[2] %y = exp(%x) output y = %y }}
    %a: f32[] = full() {value=-inf} @"\xc3":7 scope="\\"
    %b: f32[] = full() {value=inf}
    %c: f32[] = full() {value=-0.0}
    %d: f64[] = full() {value=5e-324}
    %e: f64[] = full() {value=0.30000000000000004}
    %f: f32[] = full() {value=2.0}
    %g: i64[] = full() {value=-9223372036854775807}
    output "\x80" = %z })")
                        .data();
  for (const DType dtype : kAllDTypes) add_constant(graph, noise({dtype, {3, 30}}));
  for (const Graph& original : {parse(kSample), Graph(graph), Graph()}) {
    expect_identical(read(write(original)), original);
  }
}

TEST_P(OtherForms, TakeWhatAnEditorAdds) {
  const std::string text = absl::StrReplaceAll(write(parse(kSample)), {{"\n", "\r\n\r\n\t"}});
  expect_identical(read("\xef\xbb\xbf\r\n" + text), parse(kSample));
}

TEST_P(OtherForms, RefuseATruncatedFile) {
  const std::string text = write(parse(kSample));
  for (size_t size = 0; size + 1 < text.size(); ++size) {
    if (text.substr(size) == "rue\n") continue;  // To protobuf, "t" means true.
    EXPECT_FALSE(read(text.substr(0, size)).ok()) << size;
  }
}

TEST(Json, SurvivesToolsThatHoldAllNumbersAsDoubles) {
  const Graph graph = parse(R"(graph {
    %a: f32[] = full() {value=2.0} %b: f32[] = full() {value=-0.0} %c: f32[] = full() {value=0.0}
    %d: i64[] = full() {value=9007199254740993} })");
  const std::string json = write_graph(graph, Form::json, nullptr);
  EXPECT_THAT(json, testing::HasSubstr(R"({"integer":"9007199254740993"})"));
  expect_identical(read(absl::StrReplaceAll(json, {{".0}", "}"}})), graph);
  expect_identical(read_changed(Form::json, "[2,3]", "[2.0, 3.0] // edited\n"), parse(kSample));
}

TEST(Json, ErrorsSayWhere) {
  expect_error(read("{\n  \"plait\": 1,,").status(), "g:2:14: this is not valid JSON");
  expect_error(
      read("{\"plait\": 1, // a\n\"graph\": {\"a\": {\"b\": 1}, \"b\": 2, \"a\": 3}}").status(),
      "g:2:36: the field \"a\" is given twice");
  expect_error(read("{}").status(), "not a Plait graph");
  expect_error(read(R"({"plait": 3, "new": 1})").status(), "format version 3");
  expect_error(read_changed(Form::json, "\"pinned\"", "\"pined\"").status(),
               "g: graph.nodes[0]: the field \"pined\" is unknown. Did you mean 'pinned'?");
  expect_error(read_changed(Form::json, "\"operands\":[2,3]", "\"operands\":[2,30]").status(),
               "graph.nodes[2].operands[1]: 30 is not defined");
  expect_error(read_changed(Form::json, "\"line\":42", "\"line\":4.2").status(),
               "expected an integer");
  expect_error(read_changed(Form::json, "\"axes\":[0]", "\"axes\":[1]").status(),
               "sum: gives f16[2]");
  const std::string deep = std::string(1'000'000, '[') + std::string(1'000'000, ']');
  expect_error(read(R"({"plait": 1, "graph": )" + deep + "}").status(),
               "g:1:382: the JSON nests too deep");
}

TEST(Pbtxt, ErrorsSayWhere) {
  expect_error(read("format_version: 1\ngraph {\n  nods {}\n}").status(), "g:3:");
  expect_error(read("format_version: 3\nnew_field: 1").status(), "format version 3");
  std::string deep = "format_version: 1 graph {";
  for (int i = 0; i < 100'000; ++i) deep += "nodes { attributes { graph {";
  expect_error(read(deep + std::string(300'001, '}')).status(), "too deep");
}

}  // namespace
}  // namespace plait::internal
