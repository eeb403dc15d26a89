#include <sstream>

#include "plait/graph/core/nearest_name.h"
#include "plait/tests/passes/helpers.h"

namespace plait::test {
namespace {

using Names = std::vector<std::string>;

Graph layer() {
  const auto loss = [](const Tensor& x, const Tensor& w) { return sum(tanh(matmul(x, w))); };
  return value_of(capture(loss, named("x", TensorType{f32, {2, 3}}), named("w", vector_type())));
}

Names output_names(const Graph& graph) {
  Names names;
  for (const NamedType& output : graph.outputs()) names.push_back(output.name);
  return names;
}

void expect_gives(const std::string& pipeline, const absl::StatusOr<Graph>& expected,
                  const Graph& from = layer()) {
  EXPECT_EQ(to_text(value_of(rewrite(from, pipeline))), to_text(value_of(expected))) << pipeline;
}

TEST(Pipeline, AppliesPassesLeftToRight) {
  const Graph half = value_of(autocast(layer(), f16));
  const Graph grads = value_of(grad(half, {.wrt = {"x", "w"}}));
  const auto expected = simplify(value_of(vmap(grads, {.size = 4, .axes = {{"x", 0}}})));
  EXPECT_EQ(output_names(*expected), (Names{"grad.x", "grad.w"}));
  expect_gives("autocast(dtype=f16) | grad(wrt=[x, w]) | vmap(size=4, axes={x: 0}) | simplify",
               expected);
  expect_gives(
      "\xef\xbb\xbf# half\r\nautocast()\r\n\r\n\t| grad( wrt = [\"x\",\tw,], )  // both\r\n"
      "|vmap(axes={x:0},size=4)|simplify\r\n",
      expected);
}

TEST(Pipeline, EveryPassIsItsGraphForm) {
  const GradOptions by_w = {.wrt = {"w"}};
  expect_gives("grad", grad(layer()));
  expect_gives("value_and_grad(wrt=w)", value_and_grad(layer(), by_w));
  expect_gives("jvp(wrt=[w])", jvp(layer(), by_w));
  expect_gives("vjp_forward(wrt=[w])", value_of(vjp(layer(), by_w)).forward);
  expect_gives("vjp_backward(wrt=[w])", value_of(vjp(layer(), by_w)).backward);
  expect_gives("jacrev(wrt=[w])", jacrev(layer(), by_w));
  expect_gives("jacfwd(wrt=[w])", jacfwd(layer(), by_w));
  expect_gives("hessian(wrt=[w])", hessian(layer(), by_w));

  const Graph untidy = traced([](const Tensors& x) {
    cos(x[0]);
    return gelu(x[0]) * gelu(x[0]) * 1 + cast(iota(3) * 2, f32) + silu(x[0]);
  });
  expect_gives("simplify", simplify(untidy), untidy);
  expect_gives("remove_dead_code", remove_dead_code(untidy), untidy);
  expect_gives("merge_common_nodes", merge_common_nodes(untidy), untidy);
  expect_gives("fold_constants", fold_constants(untidy), untidy);
  expect_gives("decompose(ops=[silu])", decompose(untidy, {.ops = {"silu"}}), untidy);
}

TEST(Pipeline, PassesOnEveryOption) {
  expect_gives(
      "autocast(dtype=bf16, policy={tanh: float32, sum: promote})",
      autocast(layer(), {.dtype = bf16,
                         .policy = {{{"tanh", CastClass::float32}, {"sum", CastClass::promote}}}}));
  expect_gives("autocast(enabled=false)", autocast(layer(), {.enabled = false}));
  const Graph grads = value_of(grad(layer()));
  expect_gives("autocast(restore_output_types=true)",
               autocast(grads, {.restore_output_types = true}), grads);
  EXPECT_TRUE(fails_with(rewrite(grads, "autocast(always_first=true)").status(), {"backward"}));
  const Graph convolution = value_of(grad(
      traced([](const Tensors& x) { return sum(conv2d(x[0], x[1])); }, {2, {f32, {1, 1, 2, 2}}})));
  expect_gives("autocast(lower_backward=true)",
               autocast(convolution, {.policy = AutocastPolicy::lower_backward()}), convolution);

  expect_gives("vmap(size=5, axes={w: -1}, out_axes={grad.x: 1}, chunk_size=2)",
               vmap(grads, {5, {{"w", -1}}, {{"grad.x", 1}}, 2}), grads);
  const Graph first = traced([](const Tensors& x) { return x[0]; }, {2, vector_type()});
  expect_gives("vmap(size=5, axes={x.1: 0}, out_axes={out: none})",
               vmap(first, {5, {{"x.1", 0}}, {{"out", none}}}), first);
}

TEST(Pipeline, QuotedNamesHoldAnything) {
  const auto total = [](const Tensor& x) { return sum(x); };
  const Graph graph = value_of(capture(total, named("a | \"b\" #1", vector_type())));
  EXPECT_EQ(output_names(value_of(rewrite(graph, R"(grad(wrt=["a | \"b\" #1"]))"))),
            Names{"grad.a | \"b\" #1"});
}

TEST(Pipeline, ErrorsGiveThePlaceAndTheNearestName) {
  const std::vector<std::pair<std::string, std::vector<std::string_view>>> cases = {
      {"", {"pipeline:1:1: expected a pass"}},
      {"grad |", {"1:7: expected a pass"}},
      {"grad simplify", {"1:6: expected '|'"}},
      {"grad\r\n  | simplfy", {"2:5:", "Did you mean 'simplify'?"}},
      {"fold", {"Did you mean 'fold_constants'?"}},
      {"grad(wtr=[x])", {"1:6:", "Did you mean 'wrt'?"}},
      {"grad(wrt=[x)", {"1:12: expected ',' or ']'"}},
      {"grad(wrt=[x]", {"1:13:", "the text ends"}},
      {"grad(wrt=\"x)", {"1:10:", "does not end"}},
      {"grad(wrt=" + std::string(100000, '['), {"1:11: expected a name"}},
      {"grad(wrt=[])", {"1:10:", "empty"}},
      {"grad(wrt={x: 0})", {"1:10:", "must be a list"}},
      {"grad(wrt=x, wrt=w)", {"1:13:", "twice"}},
      {"simplify(fast=true)", {"1:10:", "no options"}},
      {"autocast(bf16)", {"1:10:", "name=value"}},
      {"autocast(dtype=fp16)", {"1:16:", "Did you mean 'f16'?"}},
      {"autocast(enabled=True)", {"Did you mean 'true'?"}},
      {"autocast(policy={softmx: lower})", {"1:18:", "Did you mean 'softmax'?"}},
      {"autocast(policy={tanh: flaot32})", {"1:24:", "Did you mean 'float32'?"}},
      {"vmap(axes={x: 0})", {"1:1:", "'size' is missing"}},
      {"vmap(size=2.5, axes={x: 0})", {"1:11:", "integer"}},
      {"vmap(size=99999999999999999999, axes={x: 0})", {"1:11:", "integer"}},
      {"vmap(size=2, axes={x: 0, x: 1})", {"1:26:", "twice"}},
      {"vmap(size=2, axes=[x])", {"1:19:", "must be a map"}},
      {"simplify | grad(wrt=[W])", {"Did you mean 'w'?", "pass 2 of 2, 'grad'"}},
      {"vmap(size=2, axes={xs: 0})", {"Did you mean 'x'?"}},
      {"vmap(size=2, axes={x: 0}, out_axes={otu: 0})", {"Did you mean 'out'?"}},
      {"vmap(size=2, axes={x: 0}) | grad", {"float scalar", "sum"}},
      {"decompose(ops=[add])", {"add is not made of simpler ops"}},
  };
  for (const auto& [text, parts] : cases) {
    EXPECT_TRUE(fails_with(rewrite(layer(), text).status(), parts)) << text.substr(0, 60);
  }
}

TEST(Pipeline, EveryPassSurvivesAnEmptyGraph) {
  for (const char* pass : {"grad", "jvp", "vjp_forward", "hessian", "sum", "checkpoint"}) {
    EXPECT_EQ(rewrite(Graph(), pass).status().code(), absl::StatusCode::kInvalidArgument) << pass;
  }
  EXPECT_EQ(value_of(rewrite(Graph(), "decompose | autocast | fold_constants")).num_nodes(), 0);
}

TEST(Pipeline, HoldsOwnPassesAndReportsEachStage) {
  const Pass keep("keep it", [](const Graph& graph) { return graph; });
  Pipeline pipeline = value_of(Pipeline::parse("\"keep it\" | sum", {keep}));
  pipeline.append(pipeline).append(value_of(Pipeline::parse("grad"))).append(keep);
  const Names expected = {"keep it", "sum", "keep it", "sum", "grad", "keep it"};
  Names seen;
  const Graph result = value_of(pipeline(layer(), [&](size_t at, const Pass& pass, const Graph& g) {
    EXPECT_EQ(pipeline.passes().at(at).name(), pass.name());
    seen.push_back(pass.name());
    EXPECT_EQ(g.data().transforms, seen);
    return absl::OkStatus();
  }));
  EXPECT_EQ(seen, expected);
  EXPECT_EQ(output_names(result), Names{"grad.x"});

  const auto refuse = [](size_t, const Pass&, const Graph&) { return absl::DataLossError("full"); };
  EXPECT_EQ(pipeline(layer(), refuse).status(), absl::DataLossError("full"));
  EXPECT_TRUE(fails_with(rewrite(layer(), "keepit", {keep}).status(), {"Did you mean 'keep it'?"}));
  EXPECT_TRUE(fails_with(rewrite(layer(), "sum", {Pass("grad", keep)}).status(), {"named 'grad'"}));
}

TEST(Pipeline, NamesThePassThatBrokeTheGraph) {
  const Pass careless("careless", [](const Graph& graph) {
    internal::GraphData data = graph.data();
    data.types.back().dtype = i32;
    return Graph(std::move(data));
  });
  EXPECT_TRUE(fails_with(rewrite(layer(), "simplify | careless | grad", {careless}).status(),
                         {"'careless' made a malformed graph", "pass 2 of 3"}));
}

TEST(Pipeline, EveryOptionInTheHelpCanBeParsed) {
  std::istringstream help(Pipeline::help().substr(Pipeline::help().find("options:\n") + 9));
  std::string pass;
  int options = 0;
  for (std::string line; std::getline(help, line);) {
    if (!line.starts_with("    ")) {
      pass = line.substr(2, line.find(':') - 2);
      continue;
    }
    const std::string option = line.substr(4, line.find("  ", 4) - 4);
    const absl::Status status = Pipeline::parse(pass + "(" + option + ")").status();
    EXPECT_TRUE(status.ok() || fails_with(status, {pass + ":", "is missing"})) << status;
    ++options;
  }
  EXPECT_GT(options, 10);
}

TEST(NearestName, SuggestsOnlyWhatIsNear) {
  using internal::nearest_name;
  const Names names = internal::with_tree_names({"params.conv.weight", "x", "labels"});
  EXPECT_EQ(nearest_name("parms", names), "params");
  EXPECT_EQ(nearest_name("weight", names), "params.conv.weight");
  EXPECT_EQ(nearest_name("lables", names), "labels");
  EXPECT_EQ(nearest_name("X", names), "x");
  EXPECT_EQ(nearest_name("y", names), std::nullopt);
  EXPECT_EQ(nearest_name("images", names), std::nullopt);
}

class PipelineValues : public BackendTest {
 protected:
  // sum(a^2 b), for a = [1, 2] and b = 3.
  static Arrays after(const std::string& pipeline, const Array& b = make_array({f32, {}}, {3})) {
    const auto fn = [](const Tensor& x, const Tensor& y) {
      return std::pair(sum(x * x * y), x > 1);
    };
    const Array a = make_array({f32, {2}}, {1, 2});
    const Graph graph = value_of(capture(fn, named("a", a), named("b", TensorType{f32, {}})));
    return run_graph(value_of(rewrite(graph, pipeline)), {a, b});
  }
};

TEST_P(PipelineValues, SumLetsGradFollowVmap) {
  const Arrays result =
      after("vmap(size=2, axes={b: 0}) | sum | value_and_grad", make_array({f32, {2}}, {3, 4}));
  EXPECT_TRUE(is_identical(result.front(), make_array({f32, {}}, {35})));
  EXPECT_TRUE(is_identical(result.back(), make_array({f32, {2}}, {14, 28})));
}

TEST_P(PipelineValues, CheckpointKeepsTheGradient) {
  EXPECT_EQ(ops_of(value_of(rewrite(layer(), "checkpoint"))), "checkpoint");
  EXPECT_TRUE(is_identical(after("checkpoint | grad")[0], make_array({f32, {2}}, {6, 12})));
}

TEST_P(PipelineValues, JacobiansAndHessians) {
  for (const std::string pass : {"jacrev", "jacfwd"}) {
    const Arrays blocks = after(pass + "(wrt=[b, a])");
    ASSERT_EQ(blocks.size(), 2);
    EXPECT_TRUE(is_identical(blocks[0], make_array({f32, {}}, {5})));
    EXPECT_TRUE(is_identical(blocks[1], make_array({f32, {2}}, {6, 12})));
    EXPECT_EQ(output_names(value_of(rewrite(layer(), pass + "(wrt=[w, x])"))),
              (Names{"jacobian.out.w", "jacobian.out.x"}));
  }
  const Arrays blocks = after("hessian(wrt=[a, b])");
  EXPECT_TRUE(is_identical(blocks.at(0), make_array({f32, {2, 2}}, {6, 0, 0, 6})));
  EXPECT_TRUE(is_identical(blocks.at(1), make_array({f32, {2}}, {2, 4})));
  EXPECT_TRUE(is_identical(blocks.at(3), make_array({f32, {}}, {0})));
  EXPECT_EQ(output_names(value_of(rewrite(layer(), "hessian(wrt=[w, x])"))),
            (Names{"hessian.out.w.w", "hessian.out.w.x", "hessian.out.x.w", "hessian.out.x.x"}));
}

TEST_P(PipelineValues, DecomposingKeepsValuesAndGradients) {
  const auto own = composite("own", [](const Tensor& x) { return silu(x) * 2; });
  const Graph graph = traced([&](const Tensors& x) {
    const NameScope scope("block");
    return mean(log_softmax(own(x[0]), 0) * gelu(x[0]));
  });
  for (const NodeView& node : GraphView(value_of(decompose(graph))).nodes()) {
    EXPECT_FALSE(node.is("composite") || node.is("silu") || node.is("mean")) << node.op();
    EXPECT_EQ(node.scope(), "block");
  }
  const Arrays x = {random_array(vector_type(), 1)};
  const Arrays expected = run_reference(value_of(value_and_grad(graph)), x);
  const Arrays actual = run_graph(value_of(rewrite(graph, "decompose | value_and_grad")), x);
  EXPECT_TRUE(is_close(actual[0], expected[0]));
  EXPECT_TRUE(is_close(actual[1], expected[1]));
}

TEST_P(PipelineValues, DecomposingAPoolKeepsItsChoiceAmongTies) {
  const TensorType row = {f32, {1, 6}};
  const Graph graph = traced([](const Tensors& x) { return sum(max_pool1d(x[0], 2)); }, {row});
  const Arrays actual = run_graph(value_of(rewrite(graph, "decompose | value_and_grad")),
                                  {make_array(row, {3, 3, -2, -1, 0, 0})});
  EXPECT_TRUE(
      is_identical(actual, {make_array({f32, {}}, {2}), make_array(row, {1, 0, 0, 1, 1, 0})}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(PipelineValues);

}  // namespace
}  // namespace plait::test
