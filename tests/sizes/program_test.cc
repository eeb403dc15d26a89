// One program for the clipped gradient of a text model, at all batch sizes and lengths.
#include <gtest/gtest.h>

#include "plait/plait.h"
#include "plait/rewrite/padding/pad_graph.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using Weights = std::map<std::string, Tensor>;
using Types = std::map<std::string, TensorType>;
constexpr int64_t kWords = 50;
constexpr int64_t kWidth = 16;

Dim batch() { return Dim("n", {.max = 12}); }
Dim length() { return Dim("t", {2, 40}); }

Tensor loss(const Weights& w, const Tensor& tokens) {
  const Dim t = tokens.dim(0);
  const Tensor x = take(w.at("words"), 0, tokens) + slice(w.at("places"), 0, 0, t);
  const Tensor heads =
      transpose(reshape(matmul(x, w.at("mix")), {1, t, 2, kWidth / 2}), {0, 2, 1, 3});
  const Tensor y =
      x + reshape(transpose(attention(heads, heads, heads), {0, 2, 1, 3}), {t, kWidth});
  return mean(cross_entropy(matmul(slice(y, 0, 0, t - 1), transpose(w.at("words"), {1, 0})),
                            slice(tokens, 0, 1, t)));
}

Graph clipped(Dim n, Dim t) {
  const Types weights = {{"mix", {f32, {kWidth, kWidth}}},
                         {"places", {f32, {40, kWidth}}},
                         {"words", {f32, {kWords, kWidth}}}};
  const Graph one =
      value_of(capture(loss, named("w", weights), named("tokens", TensorType{i64, {t}})));
  return value_of(clipped_grad(one, {.size = n, .max_norm = 0.5, .wrt = {"w"}}));
}

Arrays inputs_for(const Graph& graph) {
  Arrays arrays;
  for (const auto& [name, type] : graph.inputs())
    arrays.push_back(type.dtype == i64 ? random_array(type, 9, 0, kWords)
                                       : random_array(type, arrays.size()));
  return arrays;
}

class SizedModel : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override { require_device(GetParam()); }
};

TEST_P(SizedModel, ASavedGraphMatchesTheFixedOnes) {
  const Graph saved = value_of(deserialize(value_of(serialize(clipped(batch(), length())))));
  const Program program = value_of(compile(saved, {.device = GetParam(), .cached_programs = 3}));
  // The shared memory grows between runs of one plan, which by then has a CUDA graph.
  const std::vector<std::pair<int64_t, int64_t>> sizes = {{3, 7}, {3, 7},  {3, 7},  {4, 9},
                                                          {0, 5}, {1, 2},  {3, 7},  {12, 40},
                                                          {3, 7}, {5, 33}, {11, 3}, {1, 40}};
  for (const auto& [n, t] : sizes) {
    SCOPED_TRACE(absl::StrCat(n, " by ", t));
    const Graph fixed = clipped(n, t);
    const Arrays inputs = inputs_for(fixed);
    const Arrays expected = value_of(value_of(compile(fixed, {.device = reference()})).run(inputs));
    EXPECT_TRUE(is_close(value_of(program.run(inputs)), expected, {f32}));
    Arrays outputs;
    for (const Array& like : expected)
      outputs.push_back(value_of(to_device(filled_array(like.type(), 7), GetParam())));
    ASSERT_TRUE(program.run_into(inputs, outputs).ok());
    EXPECT_TRUE(is_close(outputs, expected, {f32}));
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, SizedModel, ::testing::Values(cpu(), cuda()),
                         [](const auto& one) { return one.param == cpu() ? "cpu" : "cuda"; });

TEST(Padding, HasARuleForEachOpOfTheModel) {
  const Graph padded(internal::pad_graph(clipped(batch(), length()).data(), {{"n", 4}, {"t", 8}}));
  EXPECT_TRUE(named_sizes(padded).empty());
}

TEST(SizedErrors, NameTheSize) {
  const TensorType type = {f32, {batch()}};
  const Graph graph =
      value_of(capture([](const Tensor& x, const Tensor& y) { return x + y; }, type, type));
  const Program program = value_of(compile(graph, {.device = cpu()}));
  const auto of = [](int64_t size) { return filled_array({f32, {size}}, 1); };
  EXPECT_TRUE(fails_with(program.run({of(13), of(13)}).status(), {"'n'"}));
  EXPECT_TRUE(fails_with(program.run({of(2), of(3)}).status(), {"'n'"}));
  EXPECT_TRUE(fails_with(program.run_into({of(2), of(2)}, {of(3)}), {"must be f32[2]"}));
  EXPECT_TRUE(fails_with(specialize(graph, {{"n", 13}}).status(), {"'n'"}));
  EXPECT_TRUE(fails_with(specialize(graph, {{"m", 1}}).status(), {"'m'"}));
  EXPECT_TRUE(fails_with(check_nan(graph, {of(2), of(2)}).status(), {"pecialize"}));
}

TEST(SizedForms, TextKeepsNamesAndBounds) {
  const Graph graph = clipped(batch(), length());
  const Graph again = value_of(parse_text(to_text(graph)));
  EXPECT_EQ(to_text(again), to_text(graph));
  EXPECT_EQ(named_sizes(again).at("t"), (DimBounds{2, 40}));
}

}  // namespace
}  // namespace plait::test
