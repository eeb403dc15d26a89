#include "plait/tests/passes/helpers.h"

namespace plait::test {
namespace {

Pass replacing(const std::string& op, const std::function<Tensors(const Tensors&)>& fn) {
  return node_pass("mine", [=](const NodeView& node, const Tensors& operands) {
    return node.is(op) ? fn(operands) : Tensors();
  });
}

Pass relu_to_square() {
  return replacing("relu", [](const Tensors& x) { return Tensors{x[0] * x[0]}; });
}

Graph relu_graph() {
  return traced([](const Tensors& x) { return sum(relu(x[0])); });
}

TEST(GraphView, ShowsNodesAndTheirLinks) {
  const int line = __LINE__ + 3;
  const Graph graph = traced([](const Tensors& x) {
    const NameScope scope("block");
    return sum(x[0] * x[0] + x[0] * 2.5, {0});
  });
  const GraphView view(graph);
  const NodeView last = view.nodes().back();
  EXPECT_EQ(last.op(), "sum");
  EXPECT_EQ(last.index(), graph.num_nodes() - 1);
  EXPECT_EQ(last.attribute<std::vector<int64_t>>("axes"), std::vector<int64_t>{0});
  EXPECT_EQ(last.attributes().size(), 1);
  EXPECT_TRUE(last.file().ends_with("node_pass_test.cc"));
  EXPECT_EQ(last.line(), line);
  EXPECT_EQ(last.scope(), "block");
  EXPECT_TRUE(last.results() == view.outputs());
  EXPECT_TRUE(last.results()[0].is_output());
  EXPECT_TRUE(view.outputs()[0].producer() == last);
  EXPECT_EQ(last.operands()[0].type(), vector_type());
  EXPECT_FALSE(last.operands()[0].is_output());

  const ValueView input = view.inputs()[0];
  EXPECT_FALSE(input.producer() || input.number());
  ASSERT_EQ(input.users().size(), 2);
  double numbers = 0;
  for (const NodeView& user : input.users()) {
    numbers += user.operands()[1].number().value_or(0).to_double();
  }
  EXPECT_EQ(numbers, 2.5);
}

TEST(GraphView, CannotChangeAConstant) {
  const Array ones = filled_array(vector_type(), 1);
  const NodeView node =
      GraphView(traced([&](const Tensors&) { return constant(ones); })).nodes()[0];
  require_ok(node.attribute<Array>("value").copy_from(filled_array(vector_type(), 2)));
  EXPECT_TRUE(is_identical(node.attribute<Array>("value"), ones));
}

TEST(NodePass, KeepingEveryNodeChangesNothing) {
  const Graph graph =
      value_of(rewrite(traced([](const Tensors& x) { return matmul(x[0] * 2, x[0]) + x[1]; },
                              {vector_type(), {f16, {}}}),
                       "autocast | grad"));
  const Graph kept = value_of(node_pass("look", [](const NodeView&, const Tensors& operands) {
    if (!operands.empty()) reshape(operands[0], {-1});
    return Tensors();
  })(graph));
  internal::GraphData expected = graph.data();
  expected.transforms.emplace_back("look");
  EXPECT_EQ(to_text(kept), to_text(Graph(expected)));
}

TEST(NodePass, NewNodesGetThePinAndTheProvenance) {
  const Graph graph = traced([](const Tensors& x) {
    const NameScope scope("block");
    const AutocastScope keep({.enabled = false});
    return relu(x[0]);
  });
  const Pass pass = replacing("relu", [](const Tensors& x) {
    const NameScope scope("new");
    return Tensors{x[0] * matmul(x[0], x[0])};
  });
  const Graph result = value_of(pass(graph));
  EXPECT_EQ(ops_of(value_of(autocast(result))), "dot_general multiply");
  for (const NodeView& node : GraphView(result).nodes()) {
    EXPECT_TRUE(node.pinned());
    EXPECT_EQ(node.line(), GraphView(graph).nodes()[0].line());
    EXPECT_EQ(node.scope(), "block/new");
    EXPECT_EQ(node.made_by(), "mine");
  }
}

TEST(NodePass, ThePinHoldsInsideANewSubgraph) {
  const auto scaled = composite("scaled", [](const Tensor& x) { return x * matmul(x, x); });
  const Pass pass = replacing("relu", [&](const Tensors& x) { return Tensors{scaled(x[0])}; });
  const Graph result = value_of(
      rewrite(relu_graph(), "autocast(enabled=false) | mine | autocast | decompose", {pass}));
  EXPECT_EQ(ops_of(result), "dot_general multiply sum");
}

TEST(NodePass, NumbersInAReplacementStayWeak) {
  const Graph graph = traced([](const Tensors& x) { return relu(matmul(x[0], x[0])); });
  const Pass leaky =
      replacing("relu", [](const Tensors& x) { return Tensors{maximum(x[0], x[0] * 0.25)}; });
  EXPECT_EQ(value_of(rewrite(graph, "mine | autocast", {leaky})).outputs()[0].type.dtype, f16);
}

TEST(NodePass, ReachesIntoSubgraphs) {
  const Graph graph = value_of(rewrite(relu_graph(), "checkpoint | checkpoint"));
  EXPECT_EQ(ops_of(body_of(body_of(value_of(relu_to_square()(graph))))), "multiply sum");
}

TEST(NodePass, BadRulesAreErrors) {
  const auto status_of = [](const std::function<Tensors(const Tensors&)>& fn) {
    return replacing("relu", fn)(relu_graph()).status();
  };
  EXPECT_TRUE(fails_with(status_of([](const Tensors& x) { return Tensors{sum(x[0])}; }),
                         {"node_pass_test.cc:", "mine: at relu:", "is f32[],", "f32[3]"}));
  EXPECT_TRUE(fails_with(status_of([](const Tensors& x) { return Tensors{x[0] > 0}; }),
                         {"bool[3]", "Cast it"}));
  EXPECT_TRUE(fails_with(status_of([](const Tensors& x) { return Tensors(2, x[0]); }),
                         {"2 tensor(s)", "1 result(s)"}));
  EXPECT_TRUE(fails_with(status_of([](const Tensors&) { return Tensors(1); }), {"assigned"}));
  EXPECT_TRUE(fails_with(status_of([](const Tensors& x) { return Tensors{x[0] + ones({2})}; }),
                         {":" + std::to_string(__LINE__ - 1) + ": add:"}));
  EXPECT_TRUE(fails_with(status_of([](const Tensors& x) { return Tensors{x.at(1)}; }), {"range"}));
  EXPECT_TRUE(fails_with(replacing("rleu", {})(relu_graph()).status(), {"Did you mean 'relu'?"}));
  EXPECT_TRUE(fails_with(node_pass("mine", {})(relu_graph()).status(), {"no rule"}));

  const auto reading = [](const std::string& name) {
    return node_pass("mine",
                     [&](const NodeView& node, const Tensors&) {
                       if (node.is("sum")) node.attribute<double>(name);
                       return Tensors();
                     })(relu_graph())
        .status();
  };
  EXPECT_TRUE(fails_with(reading("axis"), {"Did you mean 'axes'?"}));
  EXPECT_TRUE(fails_with(reading("axes"), {"std::vector<int64_t>, not double"}));
}

TEST(PassOnAFunction, MustKeepTheSignature) {
  const auto status_of = [](const std::string& pipeline) {
    const Pass pass("mine", value_of(Pipeline::parse(pipeline)));
    return capture(rewrite([](const Tensor& x) { return sum(x); }, pass), vector_type()).status();
  };
  EXPECT_TRUE(fails_with(status_of("jvp"), {"node_pass_test.cc:", "'mine' changed the inputs"}));
  EXPECT_TRUE(fails_with(status_of("value_and_grad"), {"number of outputs"}));
}

TEST(PassOnAFunction, ComesBeforeAnAutocastAroundIt) {
  const Pass pass = replacing("relu", [](const Tensors& x) { return Tensors{exp(x[0])}; });
  const auto fn = [](const Tensors& x) { return relu(matmul(x[0], x[0])); };
  EXPECT_TRUE(is_same_graph(traced(autocast(rewrite(fn, pass))),
                            value_of(rewrite(traced(fn), "mine | autocast", {pass}))));
  EXPECT_TRUE(is_same_graph(traced(rewrite(autocast(fn), pass)),
                            value_of(rewrite(traced(fn), "autocast | mine", {pass}))));
  EXPECT_EQ(traced(autocast(rewrite(fn, pass))).outputs()[0].type.dtype, f32);
  EXPECT_EQ(traced(rewrite(autocast(fn), pass)).outputs()[0].type.dtype, f16);
}

class NodePassValues : public BackendTest {};

TEST_P(NodePassValues, StandsAnywhereAmongTheTransforms) {
  const auto results = [](const Tensor& xs, const Tensor& factor) {
    const auto fn = [&](const Tensor& x) { return relu(x) * factor; };
    return std::pair(vmap(grad(rewrite(fn, relu_to_square())))(xs),
                     rewrite(vmap(value_and_grad(fn)), relu_to_square())(xs).first);
  };
  const Arrays y = run(results, make_array({f32, {2}}, {-3, 2}), make_array({f32, {}}, {5}));
  EXPECT_TRUE(is_identical(y[0], make_array({f32, {2}}, {-30, 20})));
  EXPECT_TRUE(is_identical(y[1], make_array({f32, {2}}, {45, 20})));
}

TEST_P(NodePassValues, RewritesALoopsBody) {
  const auto twice = [](const Tensor& x) {
    const auto step = [](const Tensor& carry) { return std::pair(relu(carry), std::tuple()); };
    return scan(step, x, ScanOptions{.length = 2}).first;
  };
  const Arrays y = run(rewrite(twice, relu_to_square()), make_array({f32, {2}}, {-3, 2}));
  EXPECT_TRUE(is_identical(y[0], make_array({f32, {2}}, {81, 16})));
}

PLAIT_INSTANTIATE_ON_BACKENDS(NodePassValues);

}  // namespace
}  // namespace plait::test
