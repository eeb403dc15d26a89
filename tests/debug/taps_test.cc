#include <gmock/gmock.h>

#include "plait/golden.h"
#include "plait/plait.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using Named = std::map<std::string, Array>;

class Taps : public BackendTest {
 protected:
  static Named outputs_of(const Graph& graph, const Arrays& inputs) {
    const Arrays arrays = run_graph(graph, inputs);
    Named named;
    for (size_t i = 0; i < arrays.size(); ++i) named[graph.outputs()[i].name] = arrays[i];
    return named;
  }
  template <class Fn>
  static Named taps_of(const Fn& fn, const Array& x) {
    return outputs_of(value_of(expose_taps(value_of(capture(fn, x)))), {x});
  }
  static auto holds(const Shape& shape, const std::vector<double>& values) {
    return matches_values(make_array({f32, shape}, values));
  }

  const Array x_ = make_array({f32, {2}}, {1, 2});
};

Tensor squared_triple(Tensor x) {
  const NameScope scope("layer");
  return sum(square(tap(x * 3, "h")));
}

TEST_P(Taps, ATapChangesNoResultAndIsNoOutputUnlessExposed) {
  const Arrays results = run(grad(squared_triple), x_);
  ASSERT_EQ(results.size(), 1);
  EXPECT_THAT(results[0], holds({2}, {18, 36}));
}

TEST_P(Taps, EveryOrderOfGradAndVmapGivesEachExamplesValueAndGradient) {
  const Array batch = make_array({f32, {2, 2}}, {1, 2, 3, 4});
  const auto total = [](Tensor xs) { return sum(vmap(squared_triple)(xs)); };
  for (const Named& taps : {taps_of(vmap(grad(squared_triple)), batch), taps_of(grad(total), batch),
                            taps_of(autocast(vmap(grad(squared_triple)), bf16), batch),
                            taps_of(vmap(grad(checkpoint(squared_triple))), batch)}) {
    EXPECT_THAT(taps.at("tap.layer/h"), holds({2, 2}, {3, 6, 9, 12}));
    EXPECT_THAT(taps.at("tap.grad.layer/h"), holds({2, 2}, {6, 12, 18, 24}));
  }
}

TEST_P(Taps, AValueThatTheGradientDoesNotNeedIsKept) {
  const Named taps = taps_of(grad([](Tensor x) { return sum(tap(x * 3, "h")); }), x_);
  EXPECT_THAT(taps.at("tap.h"), holds({2}, {3, 6}));
  EXPECT_THAT(taps.at("tap.grad.h"), holds({2}, {1, 1}));
}

TEST_P(Taps, ForwardModeTapsTheTangent) {
  const Graph graph =
      value_of(rewrite(value_of(capture(squared_triple, x_)), "grad | jvp | expose_taps"));
  const Named taps = outputs_of(graph, {x_, make_array({f32, {2}}, {1, 0})});
  EXPECT_THAT(taps.at("tap.tangent.layer/h"), holds({2}, {3, 0}));
  EXPECT_THAT(taps.at("tap.tangent.grad.layer/h"), holds({2}, {6, 0}));
}

TEST_P(Taps, OfOneNameEachGradientHasItsValuesNumber) {
  const Named taps =
      taps_of(grad([](Tensor x) { return sum(tap(tap(x * 2, "h") * 5, "h") * 7); }), x_);
  EXPECT_THAT(taps.at("tap.h"), holds({2}, {2, 4}));
  EXPECT_THAT(taps.at("tap.grad.h"), holds({2}, {35, 35}));
  EXPECT_THAT(taps.at("tap.h_2"), holds({2}, {10, 20}));
  EXPECT_THAT(taps.at("tap.grad.h_2"), holds({2}, {7, 7}));
}

TEST_P(Taps, AScanStacksThemAndABranchIsRefused) {
  const auto product = [](Tensor x) {
    return scan([](Tensor so_far, Tensor one) { return std::pair(tap(so_far * one, "p"), one); },
                ones({}), x)
        .first;
  };
  const Named taps = taps_of(grad(product), make_array({f32, {3}}, {2, 3, 5}));
  EXPECT_THAT(taps.at("tap.p"), holds({3}, {2, 6, 30}));
  EXPECT_THAT(taps.at("tap.grad.p"), holds({3}, {15, 5, 1}));
  const auto branched = [](Tensor x) {
    return cond(sum(x) > 0, [&] { return tap(x, "t"); }, [&] { return x; });
  };
  EXPECT_TRUE(
      fails_with(expose_taps(value_of(capture(branched, x_))).status(), {"'t' is in a cond"}));
}

Tensor two_blocks(Tensor x) {
  for (int i = 0; i < 2; ++i) {
    const NameScope scope("blocks/" + std::to_string(i));
    x = (x + 1) * (i + 2);
  }
  return sum(x);
}

TEST_P(Taps, AGraphIsTappedByScopeLineAndValue) {
  const Graph graph = value_of(capture(two_blocks, named("x", x_)));
  const Named taps = outputs_of(
      value_of(rewrite(graph, R"(tap(at=["blocks/*", x, "%2"]) | grad | expose_taps)")), {x_});
  EXPECT_THAT(taps.at("tap.blocks/0"), holds({2}, {4, 6}));
  EXPECT_THAT(taps.at("tap.grad.blocks/0"), holds({2}, {3, 3}));
  EXPECT_THAT(taps.at("tap.blocks/1"), holds({2}, {15, 21}));
  EXPECT_THAT(taps.at("tap.%2"), holds({2}, {2, 3}));
  EXPECT_THAT(taps.at("tap.grad.x"), holds({2}, {6, 6}));
  const std::string line = "taps_test.cc:" + std::to_string(GraphView(graph).nodes().back().line());
  EXPECT_THAT(
      outputs_of(value_of(expose_taps(value_of(tap(graph, {line})))), {x_}).at("tap." + line),
      holds({}, {36}));
  EXPECT_TRUE(fails_with(tap(graph, {"blocks.1"}).status(), {"Did you mean 'blocks/1'"}));
  EXPECT_TRUE(fails_with(tap(graph, {"%99"}).status(), {"no value '%99'"}));
  EXPECT_TRUE(fails_with(expose_taps(graph).status(), {"no tap"}));
}

TEST_P(Taps, AnExcerptGivesWhatItDidInTheWhole) {
  const Graph graph = value_of(capture(two_blocks, named("x", x_)));
  const Graph block = value_of(extract(graph, {.scope = "blocks/1"}));
  EXPECT_EQ(block.inputs(), (std::vector<NamedType>{{"v4", x_.type()}}));
  EXPECT_THAT(run_graph(block, {x_})[0], holds({2}, {6, 9}));
  const Graph between = value_of(rewrite(graph, "extract(from=2, to=6)"));
  EXPECT_THAT(outputs_of(between, {x_}).at("v6"), holds({2}, {3, 5}));
  EXPECT_EQ(value_of(extract(graph, {.from = {"x"}})).outputs(), graph.outputs());
  EXPECT_TRUE(
      fails_with(extract(graph, {.from = {"6"}, .to = {"2"}}).status(), {"'2' is not computed"}));
  EXPECT_TRUE(fails_with(extract(graph, {.scope = "blocks/"}).status(), {"Did you mean"}));
  EXPECT_TRUE(fails_with(extract(graph, {}).status(), {"give a scope"}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Taps);

}  // namespace
}  // namespace plait::test
