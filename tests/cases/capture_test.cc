// Capture, jit and the calling conventions of the transforms.
#include <map>

#include "plait/tests/cases/checks.h"

namespace plait::test {
namespace {

using Names = std::vector<std::string>;
using Parameters = std::map<std::string, Tensor>;
using Unary = std::function<Tensor(const Tensor&)>;

const TensorType kPair = {f32, {2}};

Array pair_of(double a, double b) { return make_array(kPair, {a, b}); }

template <class Fn, class... Trees>
Arrays run(const Fn& fn, const Trees&... arguments) {
  return run_on(cpu(), fn, arguments...);
}

Names names_of(const std::vector<NamedType>& values) {
  Names names;
  for (const NamedType& value : values) names.push_back(value.name);
  return names;
}

Tensor dot(const Tensor& a, const Tensor& b) { return sum(a * b); }
Tensor affine_loss(const Parameters& p, const Tensor& x) { return sum(p.at("w") * x + p.at("b")); }

Graph affine_loss_graph() {
  const std::map<std::string, TensorType> parameters = {{"w", kPair}, {"b", {f32, {}}}};
  return value_of(capture(affine_loss, named("params", parameters), named("x", kPair)));
}

TEST(Capture, NamesInputsAndOutputsByTheirPathsInTrees) {
  const auto f = [](const Parameters& p, const std::pair<Tensor, Tensors>& rest) {
    return std::tuple(rest.second[1], Parameters{{"sum", p.at("w") + rest.first}});
  };
  const std::map<std::string, Array> parameters = {{"w", pair_of(1, 2)}, {"b", pair_of(0, 0)}};
  const std::pair rest(pair_of(10, 20), Arrays{pair_of(0, 0), pair_of(7, 8)});
  const Graph graph = value_of(capture(f, named("params", parameters), rest));
  EXPECT_EQ(names_of(graph.inputs()),
            (Names{"params.b", "params.w", "arg1.0", "arg1.1.0", "arg1.1.1"}));
  EXPECT_EQ(names_of(graph.outputs()), (Names{"out.0", "out.1.sum"}));
  EXPECT_TRUE(is_identical(run(f, parameters, rest), Arrays{pair_of(7, 8), pair_of(11, 22)}));
}

TEST(Capture, RejectsTwoInputsOfOneName) {
  EXPECT_TRUE(fails_with(capture(dot, named("x", kPair), named("x", kPair)).status(), {"'x'"}));
}

TEST(Capture, NameScopesNestAndReachBackwardNodes) {
  const Unary f = [](const Tensor& x) {
    const NameScope block("block3");
    Tensor y;
    {
      const NameScope inner("attention");
      y = sin(x);
    }
    return sum(y);
  };
  const Graph graph = value_of(capture(vmap(value_and_grad(f)), kPair));
  EXPECT_EQ(nodes_of(graph, Op::sin).at(0).provenance.scope, "block3/attention");
  EXPECT_EQ(nodes_of(graph, Op::cos).at(0).provenance.scope, "block3/attention");
  EXPECT_EQ(nodes_of(graph, Op::sum).at(0).provenance.scope, "block3");
}

TEST(Capture, ABackwardNodeKeepsItsLineAndItsForwardNodeThroughLaterRewrites) {
  const int line = std::source_location::current().line() + 1;
  const Unary f = [](const Tensor& x) { return sum(sin(matmul(x, ones({2, 2})))); };
  const Graph plain = value_of(capture(value_and_grad(f), kPair));
  const Graph nested =
      value_of(capture(autocast(vmap(value_and_grad(f))), TensorType{f32, {3, 2}}));
  for (const Graph& graph : {plain, nested, saved_and_loaded(value_of(simplify(nested)))}) {
    const internal::Provenance backward = nodes_of(graph, Op::cos).at(0).provenance;
    EXPECT_TRUE(backward.file.ends_with("capture_test.cc")) << backward.file;
    EXPECT_EQ(backward.line, line);
    EXPECT_EQ(backward.made_by, "grad");
    EXPECT_EQ(graph.data().nodes.at(backward.forward).op, Op::sin);
  }
}

TEST(Capture, AReplayedGraphCanBeTransformed) {
  const Graph graph = saved_and_loaded(value_of(capture(dot, kPair, kPair)));
  const Unary squared_length = [&](const Tensor& x) { return replay(graph, {x, x})[0]; };
  EXPECT_TRUE(holds(run(vmap(grad(squared_length)), floats({2, 2}, {1, 2, 3, 4}))[0], {f32, {2, 2}},
                    {2, 4, 6, 8}));
}

TEST(Capture, GradientsFlowThroughAProxyThatAMappedClosureUses) {
  const auto loss = [](const Tensor& w, const Tensor& xs) {
    return sum(vmap(vmap([&](const Tensor& x) { return x * sum(w); }))(xs));
  };
  EXPECT_TRUE(
      holds(run(grad(loss), pair_of(1, 2), floats({2, 2}, {1, 2, 3, 4}))[0], kPair, {10, 10}));
}

TEST(Jit, CapturesOnceForEachSetOfArgumentTypes) {
  int captures = 0;
  const auto twice = jit([&](const Tensor& x) {
    ++captures;
    return x + x;
  });
  EXPECT_TRUE(holds(value_of(twice(pair_of(1, 2))), kPair, {2, 4}));
  EXPECT_TRUE(holds(value_of(twice(pair_of(3, 4))), kPair, {6, 8}));
  EXPECT_EQ(captures, 1);
  EXPECT_TRUE(holds(value_of(twice(floats({1, 2}, {1, 2}))), {f32, {1, 2}}, {2, 4}));
  EXPECT_TRUE(holds(value_of(twice(make_array({i32, {2}}, {1, 2}))), {i32, {2}}, {2, 4}));
  EXPECT_TRUE(holds(value_of(twice(pair_of(5, 6))), kPair, {10, 12}));
  EXPECT_EQ(captures, 3);
}

TEST(Jit, TellsMapsWithOtherKeysApartAndReturnsTrees) {
  const auto negated =
      jit([](const Parameters& p) { return tree_map([](const Tensor& x) { return -x; }, p); });
  for (const std::string key : {"a", "b"}) {
    const std::map<std::string, Array> given = {{key, pair_of(1, 2)}};
    EXPECT_TRUE(holds(value_of(negated(given)).at(key), kPair, {-1, -2}));
  }
}

TEST(Jit, IsAPlainCallInsideATrace) {
  EXPECT_TRUE(holds(run(grad(jit(dot)), pair_of(1, 2), pair_of(3, 4))[0], kPair, {3, 4}));
}

TEST(Grad, ChoosesArgumentsByPosition) {
  const Array a = pair_of(1, 2);
  const Array b = pair_of(3, 4);
  EXPECT_TRUE(is_identical(run(grad(dot), a, b), Arrays{b}));
  EXPECT_TRUE(is_identical(run(grad<1>(dot), a, b), Arrays{a}));
  EXPECT_TRUE(is_identical(run(grad<1, 0>(dot), a, b), Arrays{a, b}));
}

TEST(Grad, GivesATreeShapedAsTheArgument) {
  const std::map<std::string, Array> parameters = {{"w", pair_of(1, 2)}, {"b", floats({}, {5})}};
  const auto gradients = value_of(jit(grad(affine_loss))(parameters, pair_of(3, 4)));
  EXPECT_TRUE(holds(gradients.at("w"), kPair, {3, 4}));
  EXPECT_TRUE(holds(gradients.at("b"), {f32, {}}, {2}));
}

TEST(Grad, PassesAuxiliaryOutputsThroughWithoutDifferentiatingThem) {
  const auto f = [](const Tensor& x) { return std::pair(dot(x, x), Tensors{10 * x, x > 1}); };
  const Array scaled = pair_of(10, 20);
  const Array flags = make_array({boolean, {2}}, {0, 1});
  EXPECT_TRUE(is_identical(run(grad(f), pair_of(1, 2)), Arrays{pair_of(2, 4), scaled, flags}));
  EXPECT_TRUE(is_identical(run(value_and_grad(f), pair_of(1, 2)),
                           Arrays{floats({}, {5}), scaled, flags, pair_of(2, 4)}));
}

TEST(Grad, OfAGraphChoosesInputsByName) {
  const Graph graph = affine_loss_graph();
  EXPECT_EQ(names_of(value_of(grad(graph)).outputs()), (Names{"grad.params.b", "grad.params.w"}));
  const Graph chosen = value_of(value_and_grad(graph, {.wrt = {"x", "params.b"}}));
  EXPECT_EQ(names_of(chosen.outputs()), (Names{"out", "grad.x", "grad.params.b"}));
  EXPECT_TRUE(is_identical(run_reference(chosen, {floats({}, {5}), pair_of(1, 2), pair_of(3, 4)}),
                           Arrays{floats({}, {21}), pair_of(1, 2), floats({}, {2})}));
}

TEST(Vjp, APullbackTakesATreeAndMayBeCalledAgain) {
  const auto f = [](const Tensor& a, const Tensor& b) { return std::pair(a * b, a - b); };
  const auto program = [&](const Tensor& a, const Tensor& b) {
    const auto [results, pullback] = vjp(f, a, b);
    const Tensor one = ones_like(a);
    return std::tuple(results.first, pullback({one, 0 * one}), pullback({0 * one, one}),
                      vjp<1>(f, a, b).second({one, one}));
  };
  EXPECT_TRUE(is_identical(run(program, pair_of(1, 2), pair_of(3, 4)),
                           Arrays{pair_of(3, 8), pair_of(3, 4), pair_of(1, 2), pair_of(1, 1),
                                  pair_of(-1, -1), pair_of(0, 1)}));
}

TEST(Vjp, OfAGraphHandsOverOnlyWhatTheBackwardGraphReads) {
  const VjpGraphs passes = value_of(vjp(affine_loss_graph(), {.wrt = {"params.w"}}));
  EXPECT_EQ(names_of(passes.forward.outputs()), (Names{"out", "residual.0"}));
  EXPECT_EQ(names_of(passes.backward.inputs()), (Names{"residual.0", "cotangent.out"}));
  const Arrays forward =
      run_reference(passes.forward, {floats({}, {5}), pair_of(1, 2), pair_of(3, 4)});
  EXPECT_TRUE(is_identical(run_reference(passes.backward, {forward[1], floats({}, {10})}),
                           Arrays{pair_of(30, 40)}));
}

TEST(Vmap, PutsTheBatchOnTheAxesAskedFor) {
  const auto f = [](const Tensor& x, const Tensor& shared) {
    return std::tuple(x + shared, -shared, shared);
  };
  const auto mapped = vmap(f, {.in_axes = {-1, none}, .out_axes = {0, none, 1}});
  EXPECT_TRUE(is_identical(run(mapped, floats({2, 3}, {1, 2, 3, 4, 5, 6}), pair_of(10, 20)),
                           Arrays{floats({3, 2}, {11, 24, 12, 25, 13, 26}), pair_of(-10, -20),
                                  floats({2, 3}, {10, 10, 10, 20, 20, 20})}));
}

TEST(Vmap, NestsIntoAMatrixProduct) {
  const auto rows = vmap(dot, {.in_axes = {0, none}});
  const auto product = vmap(rows, {.in_axes = {none, 1}, .out_axes = {1}});
  EXPECT_TRUE(
      holds(run(product, floats({2, 2}, {1, 2, 3, 4}), floats({2, 3}, {1, 0, 1, 0, 1, 1}))[0],
            {f32, {2, 3}}, {1, 2, 3, 3, 4, 7}));
}

TEST(Vmap, OfAGraphMapsInputsByName) {
  const Graph graph =
      value_of(vmap(value_of(grad(affine_loss_graph())),
                    {.size = 3, .axes = {{"x", 0}}, .out_axes = {{"grad.params.w", 1}}}));
  const Array xs = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(is_identical(run_reference(graph, {floats({}, {5}), pair_of(1, 2), xs}),
                           Arrays{floats({3}, {2, 2, 2}), floats({2, 3}, {1, 3, 5, 2, 4, 6})}));
  EXPECT_EQ(graph.data().transforms, (Names{"grad", "vmap"}));
}

}  // namespace
}  // namespace plait::test
