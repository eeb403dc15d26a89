#include "plait/tests/passes/helpers.h"

namespace plait::test {
namespace {

using Function = std::function<Tensor(const Tensors&)>;

Pass pass_of(const Function& pattern, const Function& replacement,
             const std::vector<TensorType>& examples = {vector_type()}) {
  return pattern_pass("mine", pattern, replacement, examples);
}

Tensor spelled_out_silu(const Tensors& x) { return x[0] * sigmoid(x[0]); }

Pass to_silu() {
  return pass_of(spelled_out_silu, [](const Tensors& x) { return silu(x[0]); });
}

// Whether `pattern` is found in `fn`.
bool is_found(const Function& pattern, const std::vector<TensorType>& examples, const Function& fn,
              const std::vector<TensorType>& types) {
  const auto marked = [&](const Tensors& x) { return stop_gradient(pattern(x)); };
  const Graph result = value_of(pass_of(pattern, marked, examples)(traced(fn, types)));
  return !nodes_of(result, internal::Op::stop_gradient).empty();
}

bool is_found(const Function& pattern, const Function& fn, const TensorType& type = vector_type()) {
  return is_found(pattern, {vector_type()}, fn, {type});
}

TEST(Pattern, MatchesOtherShapesAndFloatTypes) {
  for (const TensorType& type : {TensorType{f64, {}}, {bf16, {2, 0, 5}}, {f32, {3}}}) {
    EXPECT_EQ(ops_of(value_of(to_silu()(traced(spelled_out_silu, {type})))), "silu");
  }
  const auto twice = [](const Tensors& x) { return x[0] + x[0]; };
  EXPECT_FALSE(is_found(twice, twice, vector_type(i32)));
}

TEST(Pattern, MatchesAcrossPromotion) {
  const auto fn = [](const Tensors& x) { return x[0] * x[0] + x[1]; };
  EXPECT_TRUE(is_found(fn, {2, vector_type()}, fn, {vector_type(f16), vector_type()}));
  EXPECT_TRUE(is_found(fn, {vector_type(f16), vector_type()}, fn, {2, vector_type()}));
}

TEST(Pattern, AttributesAndNumbersMustBeThoseOfTheRetracedPattern) {
  const auto row_mean = [](const Tensors& x) { return sum(x[0], {-1}) / x[0].size(-1); };
  const TensorType matrix = {f32, {4, 5}};
  EXPECT_TRUE(is_found(row_mean, [](const Tensors& x) { return sum(x[0], {1}) / 5.0; }, matrix));
  EXPECT_FALSE(is_found(row_mean, [](const Tensors& x) { return sum(x[0], {1}) / 3; }, matrix));
  EXPECT_FALSE(is_found(row_mean, [](const Tensors& x) { return sum(x[0], {0}) / 5; }, matrix));
  EXPECT_FALSE(is_found(row_mean, [](const Tensors& x) { return sum(x[0]) / 1; }, {f32, {}}));
  EXPECT_FALSE(is_found([](const Tensors& x) { return x[0] + 0.0; },
                        [](const Tensors& x) { return x[0] + -0.0; }));
}

TEST(Pattern, OnlyCommutativeOperandsMaySwap) {
  EXPECT_TRUE(is_found([](const Tensors& x) { return (x[0] * 2 + x[0] * 3) * sin(x[0]); },
                       [](const Tensors& x) { return sin(x[0]) * (3 * x[0] + x[0] * 2); }));
  EXPECT_FALSE(is_found([](const Tensors& x) { return x[0] - sin(x[0]); },
                        [](const Tensors& x) { return sin(x[0]) - x[0]; }));
}

TEST(Pattern, AnArgumentIsOneValue) {
  EXPECT_FALSE(is_found(spelled_out_silu, [](const Tensors& x) { return x[0] * sigmoid(-x[0]); }));
}

TEST(Pattern, LeavesAloneWhatIsReadElsewhere) {
  EXPECT_FALSE(is_found(spelled_out_silu, [](const Tensors& x) {
    const Tensor gate = sigmoid(x[0]);
    return x[0] * gate + gate;
  }));
  const auto both = [](const Tensor& x) {
    const Tensor gate = sigmoid(x);
    return std::pair(x * gate, gate);
  };
  EXPECT_EQ(ops_of(value_of(to_silu()(value_of(capture(both, vector_type()))))),
            "sigmoid multiply");
  EXPECT_TRUE(is_found(spelled_out_silu, [](const Tensors& x) {
    const Tensor gate = sigmoid(x[0]);
    exp(gate);  // dead
    return x[0] * gate;
  }));
}

TEST(Pattern, MatchesShareNumbersButNoOps) {
  const Pass pass = pass_of([](const Tensors& x) { return x[0] * 2 * 2; },
                            [](const Tensors& x) { return -x[0]; });
  const Graph graph = traced([](const Tensors& x) { return x[0] * 2 * 2 * 2 * 2 * 2; });
  EXPECT_EQ(ops_of(value_of(rewrite(graph, "merge_common_nodes | mine", {pass}))),
            "literal negate negate multiply");
}

TEST(Pattern, KeepsPinsAndReachesIntoSubgraphs) {
  const Graph graph =
      traced([](const Tensors& x) { return spelled_out_silu({matmul(x[0], x[0])}); });
  const Graph result = value_of(rewrite(graph, "autocast | checkpoint | mine", {to_silu()}));
  const NodeView last = GraphView(body_of(result)).nodes().back();
  EXPECT_EQ(last.op(), "silu");
  EXPECT_TRUE(last.pinned());
  EXPECT_EQ(last.results()[0].type().dtype, f16);
}

TEST(Pattern, HandlesALongChain) {
  const Graph chain = traced([](Tensors x) {
    for (int i = 0; i < 10000; ++i) x[0] = spelled_out_silu(x);
    return x[0];
  });
  EXPECT_EQ(value_of(to_silu()(chain)).num_nodes(), 10000);
}

TEST(Pattern, BadPatternsAreErrors) {
  const Graph graph = traced(spelled_out_silu);
  const auto same = [](const Tensors& x) { return x[0]; };
  const auto total = [](const Tensors& x) { return sum(x[0], {1}); };
  EXPECT_TRUE(fails_with(pass_of(same, same)(graph).status(), {"mine:", "no op"}));
  EXPECT_TRUE(fails_with(pass_of(spelled_out_silu, same, {2, vector_type()})(graph).status(),
                         {"does not depend", "'arg0.1'"}));
  EXPECT_TRUE(fails_with(pass_of(total, same)(graph).status(), {"in the pattern", "axis 1"}));
  EXPECT_TRUE(fails_with(
      pass_of(spelled_out_silu, [](const Tensors& x) { return sum(x[0]); })(graph).status(),
      {"the replacement is f32[]", "f32[3]"}));
}

class PatternValues : public BackendTest {};

TEST_P(PatternValues, ArgumentsReachTheReplacementInOrder) {
  const Graph graph =
      traced([](const Tensors& x) { return x[0] + exp(x[1]) + 1; }, {{f32, {2}}, {f32, {}}});
  const Graph result = value_of(replace_pattern(
      graph, [](const Tensor& a, const Tensor& b) { return exp(a) + b; },
      [](const Tensor& a, const Tensor& b) { return a - b; }, vector_type(), vector_type()));
  const Arrays y = run_graph(result, {make_array({f32, {2}}, {1, 2}), make_array({f32, {}}, {10})});
  EXPECT_TRUE(is_identical(y[0], make_array({f32, {2}}, {10, 9})));
}

PLAIT_INSTANTIATE_ON_BACKENDS(PatternValues);

}  // namespace
}  // namespace plait::test
