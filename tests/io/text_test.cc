#include <limits>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "plait/graph/core/element.h"
#include "plait/graph/io/save.h"
#include "plait/tests/io/sample.h"

namespace plait::internal {
namespace {

void expect_round_trips(const Graph& graph) {
  const absl::StatusOr<Graph> from_text = parse_text(to_text(graph));
  ASSERT_NO_FATAL_FAILURE(expect_identical(from_text, graph));
  const std::string bytes = value_or_throw(serialize(graph));
  expect_identical(deserialize(bytes), graph);
  EXPECT_TRUE(value_or_throw(serialize(*from_text)) == bytes);
}

TEST(Text, PrintsWhatItParsed) {
  std::ostringstream out;
  out << parse(kSample);
  EXPECT_EQ(out.str(), kSample);
}

TEST(Text, WithoutProvenanceKeepsPins) {
  const std::string text = to_text(parse(kSample), {.provenance = false});
  EXPECT_THAT(text, testing::HasSubstr("{reason=\"autocast\"} pinned\n"));
  for (const char* word : {"model.cc", "scope", "made_by", "forward", "transform"}) {
    EXPECT_EQ(text.find(word), std::string::npos) << word;
  }
  EXPECT_TRUE(same_nodes(parse(text).data(), parse(kSample).data()));
}

TEST(Text, ReadsHandEditedFiles) {
  const std::string sample(kSample);
  for (const char* line_end : {"\r\n", "\r", "\n\n \n", " # note\n", "// \"note\r\n"}) {
    const std::string text = absl::StrReplaceAll(sample, {{"\n", line_end}, {"  ", "\t"}});
    expect_identical(parse_text("\xef\xbb\xbf" + text), parse(kSample));
  }
}

TEST(Text, InfersTypesAndRenumbersValues) {
  EXPECT_EQ(to_text(parse(R"(graph {
    %two = literal() {value=+2, dtype=f32,}
    input %0: f32[ 2 ]
    %größe = multiply(%0, %"two")
    output "y" = %größe })")),
            R"(plait 2
graph {
  input %"0": f32[2]
  %1: f32[] = literal() {value=2}
  %2: f32[2] = multiply(%"0", %1)
  output y = %2
}
)");
}

TEST(Text, ErrorsGiveLineAndColumn) {
  const std::pair<const char*, const char*> cases[] = {
      {"%y = exp(%z)", "3:10: %z is not defined"},
      {"%x = exp(%x)", "3:1: %x is defined twice"},
      {"%é = expo(%x)", "3:6: the op \"expo\" is unknown"},
      {"%y = exp(%x %x)", "3:13: expected ',' or ')', not \"%\""},
      {"input %w: f32[2] Frozen", "3:18: expected a role ('trainable', 'frozen' or 'key')"},
      {"\xc2\xa0%y = exp(%x)", "not a no-break space"},
      {"%y = add(%x)", "3:6: add: takes 2 operand(s)"},
      {"%y, %z = exp(%x)", "3:10: exp: has 1 result(s), not 2"},
      {"%y: f16[2] = exp(%x)", "3:1: exp: gives f32[2], not f16[2]"},
      {"%y: f31[2] = exp(%x)", "3:5: expected a type"},
      {"%y: f32[-2] = exp(%x)", "3:5: the shape [-2] has a negative size"},
      {"%y = sum(%x) {axes=[0], axes=[0]}", "3:25: two attributes are named"},
      {"%y = sum(%x) {axes=[0.5]}", "3:21: expected an integer"},
      {"%y: i64[] = literal() {value=9223372036854775808}", "3:30: expected a number"},
      {"%y: u8[1] = constant() {value=array(256)}", "3:37: 256 does not fit in u8"},
      {"%y: u8[99999999999] = constant() {value=array(1)}", "99999999999 elements, not 1"},
      {"%y: u8[2] = constant() {value=base64(\"AA==\")}", "3:31: u8[2] has 2 bytes, not 1"},
      {"%y: u8[2] = constant() {value=base64(\"?\")}", "3:31: this is not valid base64"},
      {"%y: u8[2] = constant() {value=external(\"w\")}", "no file is named"},
      {"%y = constant() {value=array(1)}", "3:24: give the result a type"},
      {"%y = exp(%x) forward=%x", "3:14: forward names an input"},
      {"%y = exp(%x) scope=\"a", "3:20: this string does not end"},
      {"%y = exp(%x) @\"C:\\src\":1", "3:18: unknown escape"},
      {"output \"\" = %x", "3:8: an output needs a name"},
      {"output y = %x output y = %x", "3:22: two outputs are named"},
      {"} graph {", "3:3: expected nothing after the graph"},
  };
  for (const auto& [line, message] : cases) {
    expect_error(parse_text(absl::StrCat("graph {\r\ninput %x: f32[2]\n", line, "\n}")).status(),
                 message);
  }
  expect_error(parse_text("plait 3 new syntax").status(), "1:7: the graph has format version 3");
  expect_error(parse_text("\xff\xfep").status(), "UTF-16");
}

TEST(Text, RefusesEveryTruncation) {
  for (size_t size = 0; size <= kSample.rfind('}'); ++size) {
    EXPECT_EQ(parse_text(kSample.substr(0, size)).status().code(),
              absl::StatusCode::kInvalidArgument)
        << size;
  }
}

TEST(Text, PrintsMalformedGraphs) {
  GraphData graph;
  graph.nodes.push_back({.op = Op::exp, .operands = {7}, .results = {3}});
  EXPECT_THAT(to_text(Graph(graph)), testing::HasSubstr("%3: ? = exp(%7)"));
  EXPECT_FALSE(serialize(Graph(graph)).ok());
}

// No op takes a subgraph, so the furthest that one gets is its node's type rule.
TEST(Text, SubgraphsNestUpToALimit) {
  const auto nested = [](int depth) {
    Graph graph = parse("graph { input %x: f32[] }");
    for (int i = 0; i < depth; ++i) {
      GraphData outer{.types = {TensorType{}}};
      outer.nodes.push_back({.op = Op::literal, .results = {0}, .attributes = {{"body", graph}}});
      graph = Graph(outer);
    }
    return to_text(graph);
  };
  EXPECT_THAT(nested(1), testing::HasSubstr("{body=graph {\n    input %x: f32[]\n  }}"));
  expect_error(parse_text(nested(64)).status(), "literal: has no attribute 'body'");
  EXPECT_THAT(nested(65), testing::HasSubstr("nest more than 64 deep"));

  std::string text;
  for (int i = 0; i < 10000; ++i) text += "graph { %0 = exp() {body=";
  expect_error(parse_text(text).status(), "nest more than 64 deep");
}

TEST(BothForms, KeepEveryFeature) {
  expect_round_trips(parse(kSample));
  expect_round_trips(Graph());
}

TEST(BothForms, KeepExtremeNumbers) {
  using Real = std::numeric_limits<double>;
  GraphData graph;
  for (const Scalar value : std::initializer_list<Scalar>{
           Real::infinity(), -Real::infinity(), Real::quiet_NaN(), -Real::quiet_NaN(), -0.0, 0.0,
           Real::denorm_min(), Real::max(), 1e21, 123456789012345678e2, 1.0, 1, true, INT64_MIN}) {
    graph.add_node(
        {.op = Op::full,
         .attributes = {{"dtype", f64}, {"shape", Ints{2}}, {"value", to_attribute(value)}}});
  }
  expect_round_trips(Graph(graph));
}

TEST(BothForms, KeepTheBitsOfConstants) {
  GraphData graph;
  for (const DType dtype : kAllDTypes) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{5, 50}}) {
      add_constant(graph, noise({dtype, shape}));
    }
    for (uint32_t seed = 0; seed < 200; ++seed) add_constant(graph, noise({dtype, {8}}, seed));
  }
  const uint32_t nans[] = {0x7fc00001, 0xffc00000, 0x7f800001};
  add_constant(graph, value_or_throw(Array::from_bytes({f32, {3}}, nans, sizeof(nans))));
  expect_round_trips(Graph(graph));
}

TEST(BothForms, KeepOddNamesAndLogNothing) {
  std::vector<std::string> names = {"19",    "a//b",  "a/",       "input",        "pinned",
                                    "größe", "\xc3(", "\xc0\x80", "\xed\xa0\x80", "\\x41"};
  for (int byte = 0; byte < 256; ++byte) names.emplace_back(1, static_cast<char>(byte));
  GraphData graph{.transforms = names};
  for (const std::string& name : names) graph.outputs.push_back({name, graph.add_input(name, {})});
  for (const std::string& name : names) {
    graph.add_node({.op = Op::exp, .operands = {0}, .provenance = {name, 0, name, name}});
  }
  testing::internal::CaptureStderr();
  expect_round_trips(Graph(graph));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(BothForms, HandleALongChain) {
  GraphData graph;
  ValueId value = graph.add_input("x", {});
  for (int i = 0; i < 100000; ++i) {
    value = graph.add_node({.op = Op::negate, .operands = {value}}).results[0];
  }
  graph.outputs.push_back({"y", value});
  expect_round_trips(Graph(std::move(graph)));
}

}  // namespace
}  // namespace plait::internal
