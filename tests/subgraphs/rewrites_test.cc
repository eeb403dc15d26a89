// Autocast, simplification and the stored forms, for ops with subgraphs.
#include <filesystem>
#include <tuple>

#include "plait/rewrite/simplify/final.h"
#include "plait/tests/subgraphs/helpers.h"

namespace plait::test {
namespace {

using DTypes = std::vector<DType>;

const TensorType kMatrix = {f32, {2, 2}};

class Rewrites : public BackendTest {};
PLAIT_INSTANTIATE_ON_BACKENDS(Rewrites);

// `f` under autocast, by the function form, which the graph form must equal.
Graph lowered(const Unary& f) {
  const Graph graph = value_of(capture(autocast(f), kMatrix));
  EXPECT_TRUE(is_same_graph(graph, value_of(autocast(value_of(capture(f, kMatrix))))));
  return graph;
}

Tensor squared(const Tensor& x) { return matmul(x, x); }

Tensor repeated_squaring(const Tensor& x) {
  const auto step = [](const Tensor& carry) { return Pair(squared(carry), squared(carry)); };
  return scan(step, x, {.length = 2}).second;
}

TEST(Autocast, CarriesKeepTheirInitialType) {
  EXPECT_EQ(held_by(lowered(repeated_squaring), Op::scan).outputs()[0].type.dtype, f32);
  EXPECT_EQ(lowered(repeated_squaring).outputs()[0].type.dtype, f16);
  const Graph from_half = lowered([](const Tensor& x) {
    return while_loop([](const Tensor& y) { return sum(y) < 9; },
                      [](const Tensor& y) { return exp(y); }, squared(x));
  });
  EXPECT_EQ(result_dtypes(from_half, Op::while_loop), DTypes{f16});
  EXPECT_EQ(result_dtypes(held_by(from_half, Op::while_loop), Op::exp), DTypes{f32});
}

TEST(Autocast, BranchesPromote) {
  const auto either = [](const Unary& other) {
    return lowered([&](const Tensor& x) { return cond(sum(x) > 0, squared, other, x); });
  };
  const Graph mixed = either([](const Tensor& x) { return x; });
  EXPECT_EQ(result_dtypes(held_by(mixed, Op::cond, "if_true"), Op::dot_general), DTypes{f16});
  EXPECT_EQ(result_dtypes(mixed, Op::cond), DTypes{f32});
  EXPECT_EQ(result_dtypes(either(squared), Op::cond), DTypes{f16});
}

TEST(Autocast, AMappedPredicateWidensNothing) {
  const Unary f = [](const Tensor& x) { return cond(sum(x) > 0, squared, squared, x); };
  const Graph batched = value_of(capture(vmap(f), TensorType{f32, {3, 2, 2}}));
  EXPECT_EQ(value_of(autocast(value_of(simplify(batched)))).outputs()[0].type.dtype, f16);
  const Graph twice = value_of(vmap(batched, {.size = 4, .axes = {{"arg0", 0}}}));
  EXPECT_EQ(value_of(autocast(twice)).outputs()[0].type.dtype, f16);
}

TEST(Autocast, AScansWeightsAreCastOnce) {
  const Unary loss = [](const Tensor& w) {
    const auto step = [&](const Tensor& h) { return Pair(tanh(matmul(h, w)), h); };
    return sum(scan(step, ones({3, 2}), {.length = 4}).first);
  };
  const Graph graph = value_of(capture(grad(autocast(loss)), kMatrix));
  const Graph simplified(internal::simplify_for_execution(graph.data(), false));
  require_ok(verify(simplified));
  EXPECT_EQ(result_dtypes(simplified, Op::cast), DTypes{f16});
  const Array w = random_array(kMatrix, 1);
  EXPECT_TRUE(is_identical(run_reference(simplified, {w}), run_reference(graph, {w})));
}

TEST(Autocast, ACustomCotangentGetsItsPrimalsType) {
  const Unary f = custom_vjp(
      squared, [](const Tensor& x, const Tensor&, const Tensor& g) { return matmul(g, x); });
  const Graph rule = held_by(lowered(f), Op::custom_vjp, "rule");
  EXPECT_EQ(result_dtypes(rule, Op::dot_general), DTypes{f16});
  EXPECT_EQ(rule.inputs().back().type.dtype, f16);
  EXPECT_EQ(rule.outputs()[0].type.dtype, f32);
}

TEST(Autocast, PinsHoldInsideAndAroundABody) {
  const Unary inside = checkpoint(autocast(Unary(squared), {.enabled = false}));
  const Unary around = autocast(Unary(checkpoint(squared)), {.enabled = false});
  for (const Unary& f : {inside, around}) {
    const Graph graph = lowered([&](const Tensor& x) { return f(cast(squared(x), f32)); });
    EXPECT_EQ(result_dtypes(held_by(graph, Op::checkpoint), Op::dot_general), DTypes{f32});
    EXPECT_EQ(result_dtypes(lowered(grad(total_of(f))), Op::dot_general), DTypes(2, f32));
  }
}

TEST(Autocast, AlwaysFirstFindsABackwardPassInABody) {
  const Graph graph = value_of(capture(checkpoint(Unary(grad(total_of(squared)))), kMatrix));
  EXPECT_TRUE(fails_with(autocast(graph, {.always_first = true}).status(), {"backward pass"}));
}

TEST(NameScopes, ReachIntoABody) {
  const Graph inner = value_of(capture(repeated_squaring, kMatrix));
  const Unary f = [&](const Tensor& x) {
    const NameScope scope("block");
    return replay(inner, {x})[0];
  };
  const Graph body = held_by(value_of(capture(f, kMatrix)), Op::scan);
  EXPECT_EQ(nodes_of(body, Op::dot_general).at(0).provenance.scope, "block");
}

TEST_P(Rewrites, UnusedResultsOfLoopsAndBranchesGo) {
  const Binary f = [](const Tensor& x, const Tensor& unused) {
    const auto step = [&](const Tensors& c) {
      const Pair both = cond(
          c[0] > 0, [&] { return Pair(c[0] + c[1], exp(unused)); },
          [&] { return Pair(x, unused); });
      return std::pair(Tensors{both.first, c[1] * 2, c[2] + both.second}, c[2]);
    };
    return scan(step, Tensors{x, x, unused}, {.length = 3}).first[0];
  };
  const Arrays inputs = {floats({}, {1}), floats({}, {5})};
  const Graph graph = value_of(simplify(value_of(capture(f, inputs[0], inputs[1]))));
  const internal::Node loop = nodes_of(graph, Op::scan).at(0);
  EXPECT_EQ(loop.operands, internal::ValueIds(3, 0));
  EXPECT_EQ(loop.results.size(), 2);
  EXPECT_EQ(nodes_of(held_by(graph, Op::scan), Op::cond).at(0).results.size(), 1);
  EXPECT_TRUE(is_identical(run_graph(graph, inputs)[0], floats({}, {8})));
}

TEST(FoldConstants, FoldsInsideALoopButNeverRunsOne) {
  const auto endless = [] {
    return while_loop([](const Tensor& n) { return n == n; },
                      [](const Tensor& n) { return n + amax(iota(3)); }, zeros({}, i64));
  };
  const Graph folded = value_of(fold_constants(value_of(capture(endless))));
  EXPECT_TRUE(nodes_of(held_by(folded, Op::while_loop), Op::amax).empty());
}

TEST_P(Rewrites, LargeConstantsInsideSubgraphsAreSaved) {
  const Array weight = random_array({f32, {32, 32}}, 1);
  const Unary layer = checkpoint([&](const Tensor& x) { return matmul(x, constant(weight)); });
  const Unary f = [&](const Tensor& x) {
    const auto step = [&](const Tensor& c) { return Pair(cond(sum(c) > 0, layer, layer, c), c); };
    return scan(step, x, {.length = 2}).first;
  };
  const Array x = random_array({f32, {32}}, 2);
  const Graph graph = value_of(capture(f, x));
  for (const char* suffix : {".pb", ".txt"}) {
    const std::string path = ::testing::TempDir() + "nested_" + backend_name(device()) + suffix;
    require_ok(save(graph, path, {.inline_limit_bytes = 1024}));
    // Only a text form puts them beside it.
    EXPECT_EQ(std::filesystem::file_size(path) < size_t{4096}, path.ends_with(".txt"));
    const Graph loaded = value_of(load(path));
    EXPECT_EQ(to_text(loaded), to_text(graph));
    EXPECT_TRUE(is_identical(run_graph(loaded, {x}), run_graph(graph, {x})));
  }
}

std::string nested_checkpoints(int depth) {
  std::string text;
  for (int i = 0; i < depth; ++i) text += "graph { input %x: f32[] %y = checkpoint(%x) {body=";
  text += "graph { input %x: f32[] %y = sin(%x) output out = %y }";
  for (int i = 0; i < depth; ++i) text += "} output out = %y }";
  return text;
}

TEST(StoredForms, LimitHowDeepSubgraphsNest) {
  const Graph deepest = value_of(parse_text(nested_checkpoints(64)));
  const Graph gradient = value_of(grad(value_of(deserialize(value_of(serialize(deepest))))));
  EXPECT_TRUE(is_identical(run_reference(gradient, {floats({}, {0})})[0], floats({}, {1})));
  EXPECT_TRUE(fails_with(parse_text(nested_checkpoints(65)).status(), {"nest more than 64"}));
}

TEST(StoredForms, CheckRulesAndCastClasses) {
  const std::string same = "graph { input %x: f32[] output out = %x }";
  const auto status_of = [&](const std::string& node) {
    return parse_text("graph { input %x: f32[] %y = " + node + " output out = %y }").status();
  };
  EXPECT_TRUE(
      fails_with(status_of("custom_vjp(%x) {arguments=1, body=" + same + ", rule=" + same + "}"),
                 {"'rule' takes (f32[])"}));
  EXPECT_TRUE(
      fails_with(status_of("composite(%x) {name=\"f\", cast_class=\"low\", body=" + same + "}"),
                 {"'low' is no cast class"}));
}

}  // namespace
}  // namespace plait::test
