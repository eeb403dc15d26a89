#include <algorithm>

#include "plait/plait.h"
#include "plait/tests/cli/shell.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;

class Inputs : public Shell {
 protected:
  Inputs() {
    write("g.txt", R"(graph { input %cube: f32[2,3,4] input %params.bias: f32[]
      %2 = slice(%cube) {start=[1,0,1], step=[1,1,1], stop=[2,3,2]} %3 = add(%2, %params.bias)
      output y = %3 })");
    put("bias.npy", "bias", filled_array({f32, {}}, 100));
  }
  void put(const std::string& file, const std::string& name, const Array& array) const {
    require_ok(save_arrays({{name, array}}, path(file)));
  }
};

TEST_F(Inputs, ArraysAsNumpySavesThemGiveTheSameResult) {
  for (const std::string file : {"$NUMPY/cube.npy", "cube=$NUMPY/fortran.npy", "$NUMPY/zip64.npz",
                                 "cube=$NUMPY/big_endian.npy", "$NUMPY/compressed.npz",
                                 "cube=- <$NUMPY/fortran.npy", "<(cat $NUMPY/streamed.npz)"}) {
    EXPECT_TRUE(gives(run("plait run g.txt -i params=bias.npy " + file), 0,
                      {"y  f32[1,3,1]  [113, 117, 121]\n"}))
        << file;
  }
}

TEST_F(Inputs, OutputsGoToEveryFormatAndThroughPipes) {
  const std::string command = "plait run g.txt -i $NUMPY/cube.npy -i params.bias=bias.npy -o ";
  for (const std::string file : {"y.npy", "y.npz", "y.safetensors"}) {
    output_of(command + file);
    EXPECT_TRUE(is_identical(array_in(file, "y"), make_array({f32, {1, 3, 1}}, {113, 117, 121})));
  }
  write("next.txt", "graph { input %a: f32[1,3,1] %b = negate(%a) output b = %b }");
  EXPECT_TRUE(gives(run(command + "- | plait run next.txt -i -"), 0, {"[-113, -117, -121]"}));
  EXPECT_TRUE(gives(run(command + "y.csv"), 2, {"must end in"}));
}

TEST_F(Inputs, NamedResultsFeedTheNextRun) {
  const auto step = [](const Tensor& w) { return std::pair(named("w", w * 2), named("loss", w)); };
  const auto start = named("w", filled_array({f32, {}}, 3));
  require_ok(save(value_of(capture(step, start)), path("step.pb")));
  require_ok(save_tree(start, path("w.safetensors"), {{"step", "0"}}));
  for (int i = 0; i < 3; ++i) output_of("plait run step.pb -i w.safetensors -o w.safetensors");
  EXPECT_EQ(values_of(array_in("w.safetensors", "w")), std::vector<double>{24});
}

TEST_F(Inputs, ASlipInANameIsNeverARandomInput) {
  put("in.npz", "params.bais", filled_array({f32, {}}, 1));
  const std::string command = "plait run g.txt --random-inputs -i ";
  EXPECT_TRUE(gives(run(command + "in.npz"), 2, {"Did you mean 'params.bias'?"}));
  EXPECT_TRUE(gives(run(command + "cueb=$NUMPY/cube.npy"), 2, {"Did you mean 'cube'?"}));
  EXPECT_TRUE(gives(run(command + "$NUMPY/fortran.npy"), 2, {"fortran", "NAME=FILE"}));
  EXPECT_THAT(run(command + "$NUMPY/mixed.npz").err, HasSubstr("warning: the graph has no input"));
}

TEST_F(Inputs, WrongArraysAreNamed) {
  EXPECT_TRUE(
      gives(run("plait run g.txt"), 2, {"nothing is given for the inputs cube, params.bias"}));
  const std::string command = "plait run g.txt -i $NUMPY/cube.npy -i ";
  EXPECT_TRUE(gives(run(command + "$NUMPY/mixed.npz"), 2, {"\"cube\" is in both"}));
  EXPECT_TRUE(
      gives(run(command + "params.bias=$NUMPY/cube.npy"), 2, {"is f32[], but", "f32[2,3,4]"}));
  EXPECT_TRUE(gives(run(command + "$NUMPY/objects.npz"), 2, {"pickled"}));
  put("wide.npz", "params.bias", filled_array({f64, {}}, 0.5));
  EXPECT_TRUE(gives(run(command + "wide.npz"), 2, {"has f64[]. --convert-inputs"}));
  EXPECT_TRUE(gives(run(command + "wide.npz --convert-inputs"), 0, {"[13.5, 17.5, 21.5]"}));
  put("wide.npz", "params.bias", filled_array({f64, {}}, 1e300));
  EXPECT_TRUE(gives(run(command + "wide.npz --convert-inputs"), 2, {"cannot hold the 1e+300"}));
}

TEST_F(Inputs, RandomOnesFollowTheSeedAndTheName) {
  write("g.txt", "graph { input %a: f32[99] input %b: f32[99] output a = %a output b = %b }");
  const std::string command = "plait run g.txt --random-inputs ";
  output_of(command + "-o 0.npz; " + command + "--seed 1 -o 1.npz");
  put("a.npy", "a", filled_array({f32, {99}}, 1));
  output_of(command + "--seed 0 -i a.npy -o given.npz");
  EXPECT_TRUE(is_identical(array_in("0.npz", "b"), array_in("given.npz", "b")));
  EXPECT_FALSE(is_identical(array_in("0.npz", "b"), array_in("1.npz", "b")));
  EXPECT_FALSE(is_identical(array_in("0.npz", "b"), array_in("0.npz", "a")));
  EXPECT_TRUE(is_within(array_in("0.npz", "a"), filled_array({f32, {99}}, 0), 1));
  EXPECT_TRUE(gives(run(command + "--seed -1"), 2, {"whole number"}));
}

TEST_F(Inputs, RandomIndicesFillTheirRange) {
  const auto model = [](const Tensor& table, const Tensor& ids, const Tensor& labels) {
    const Tensor logits = checkpoint([](const Tensor& t, const Tensor& i) {
      return embedding(t, reshape(i, {400}));
    })(table, ids);
    return std::tuple(cross_entropy(logits, labels), ids, labels);
  };
  require_ok(save(value_of(capture(model, TensorType{f32, {30, 3}}, TensorType{i32, {20, 20}},
                                   TensorType{i64, {400}})),
                  path("g.pb")));
  output_of("plait run g.pb --random-inputs -o out.npz");
  EXPECT_EQ(std::ranges::max(values_of(array_in("out.npz", "out.1"))), 29);
  EXPECT_EQ(std::ranges::max(values_of(array_in("out.npz", "out.2"))), 2);
  output_of("plait rewrite g.pb -p 'grad(wrt=[arg0])' | plait run - --random-inputs");
}

class Checks : public Shell, public ::testing::WithParamInterface<Device> {
 protected:
  void SetUp() override { require_device(GetParam()); }

  // Runs the graph of `body` on the one input x.
  Outcome check(const std::string& body, const Array& x, const std::string& flags,
                const std::string& passes = "") const {
    write("g.txt", "graph { input %x: " + to_string(x.type()) + "\n" + body + "}");
    if (!passes.empty()) output_of("plait rewrite g.txt -o g.txt -p '" + passes + "'");
    require_ok(save_arrays({{"x", x}}, path("x.safetensors")));
    return run("plait run g.txt -i x.safetensors --device " + to_string(GetParam()) + " " + flags);
  }
  static Array floats(const std::vector<double>& values) {
    return make_array({f32, {std::ssize(values)}}, values);
  }
};

INSTANTIATE_TEST_SUITE_P(On, Checks, ::testing::Values(cpu(), cuda()), backend_test_name);

TEST_P(Checks, ASoundModelPassesInEveryType) {
  const auto block = [](const Tensor& x, const Tensor& w, const Tensor& scale) {
    Tensor h = x;
    for (int layer = 0; layer < 6; ++layer) h = h + gelu(matmul(softmax(h * scale, -1), w));
    return mean(square(h));
  };
  require_ok(save(value_of(capture(block, TensorType{f32, {32, 48}}, TensorType{f32, {48, 48}},
                                   TensorType{f32, {48}})),
                  path("g.pb")));
  for (const std::string passes :
       {"grad", "autocast(dtype=f16) | grad", "autocast(dtype=bf16) | grad"}) {
    EXPECT_TRUE(gives(run("plait rewrite g.pb -p '" + passes +
                          "' | plait run - --random-inputs --check --check-nan --device " +
                          to_string(GetParam())),
                      0, {"every node agree with the reference", "No node makes a NaN"}));
  }
}

// The mean of these is no f32, so a variance that is computed in f32 is off by a fifth or more.
constexpr const char* kVariance =
    R"(%1 = abs(%x) %2 = variance(%1) {axes=[0], correction=0} @"m.cc":7
    %3 = sqrt(%2) output y = %3)";

TEST_P(Checks, NamesTheNodeThatDeparts) {
  const Array x = floats({16777216, 16777218});
  EXPECT_TRUE(
      gives(check(kVariance, x, "--check"), 1,
            {"The output y departs", "same operands, is %2 (variance, m.cc:7)", ", not 1."}));
  EXPECT_TRUE(gives(check(kVariance, x, "--check --tolerance 2"), 0));
  const std::string nested = std::string("%y = checkpoint(%x) {body=graph { input %x: f32[2] ") +
                             kVariance + "}} output y = %y";
  EXPECT_TRUE(gives(check(nested, x, "--check"), 1, {"is %1/body/2 (variance, m.cc:7)"}));
}

TEST_P(Checks, TellsCancellationFromAWrongNode) {
  // Here the variance is 1001^2, and off by only 1.
  const std::string body = R"(%1 = variance(%x) {axes=[0], correction=0}
    %2: f32[] = full() {value=1002001.0} %3 = subtract(%1, %2) %4 = negate(%3) output y = %4)";
  EXPECT_TRUE(gives(check(body, floats({16777216, 16777216 + 2002}), "--check"), 1,
                    {"Each node agrees", "first outgrow the tolerance at %3 (subtract)"}));
}

TEST_P(Checks, NamesTheNodeThatFusionSkips) {
  const std::string body = R"(%1 = abs(%x) %2: f16[1] = cast(%1) {reason="autocast"} @"m.cc":3
    %3: f32[1] = cast(%2) {reason="autocast"} %4 = floor(%1) %5 = subtract(%3, %4) output y = %5)";
  const Array x = floats({1 + 0x1p-12});
  EXPECT_TRUE(gives(check(body, x, "--check"), 0));
  EXPECT_TRUE(gives(check(body, x, "--check --numerics relaxed"), 1,
                    {"Each node agrees", "fusing or simplifying %2 (cast, m.cc:3)"}));
}

TEST_P(Checks, ANanInAGradientNamesTheForwardNode) {
  const std::string body = R"(%zero: f32[] = literal() {value=0.0} %positive = greater(%x, %zero)
    %root = sqrt(%x) @"m.cc":24 %y = where(%positive, %root, %x) %s = sum(%y) {axes=[0]} output s = %s)";
  EXPECT_TRUE(
      gives(check(body, floats({0, 4}), "--check-nan", "grad"), 1,
            {"[nan, 0.25]", "grad.x has a NaN", "in the derivative of %3 (sqrt, m.cc:24)"}));
}

TEST_P(Checks, AMaskDoesNotHideTheCulprit) {
  const std::string masked =
      R"(%1: f32[3] = constant() {value=array(0.0, -inf, 0.0)} %2 = add(%x, %1))";
  EXPECT_TRUE(gives(
      check(masked + "%3 = softmax(%2) {axis=0} output y = %3", floats({1, 2, 3}), "--check-nan"),
      0, {"No node makes"}));
  EXPECT_TRUE(gives(check(masked + "%3 = exp(%2) %4 = subtract(%3, %3) output y = %4",
                          floats({1, 2, 100}), "--check-nan"),
                    1,
                    {"first infinity comes from %3 (exp)", "[2] is exp(100) = inf",
                     "the first NaN comes from %4 (subtract)"}));
  EXPECT_TRUE(gives(check(masked + R"(%3 = checkpoint(%2) {body=graph { input %a: f32[3]
                              %b = exp(%a) output b = %b }} output y = %3)",
                          floats({1, 2, 100}), "--check-nan"),
                    1, {"first infinity comes from %3/body/1 (exp)"}));
  EXPECT_TRUE(gives(check(masked + "output y = %2", floats({1, 2, 3}), "--check-nan"), 1,
                    {"comes from %1 (constant)"}));
  // This mask is computed.
  EXPECT_TRUE(
      gives(check("%1 = relu(%x) %2 = log(%1) %3 = sqrt(%x) %4 = add(%2, %3) output y = %4",
                  floats({-1, 1}), "--check-nan"),
            1, {"The first NaN comes from %3 (sqrt)", "another infinity comes from %2 (log)"}));
}

TEST_P(Checks, ANanIsFoundInInputsInLoopsAndWhereItIsSwallowed) {
  EXPECT_TRUE(gives(check("%1 = exp(%x) output y = %1", floats({1, NAN}), "--check-nan"), 1,
                    {"comes from the input %x", "element [1] is nan"}));
  EXPECT_TRUE(
      gives(check("%1 = log(%x) %2 = less(%1, %x) output y = %2", floats({-1}), "--check-nan"), 1,
            {"%1 (log)", "does not reach an output"}));
  const std::string scan = R"(%1 = scan(%x) {carries=0, length=4, reverse=true, shared=0,
    body=graph { input %a: f32[] %1 = log(%a) output b = %1 }} output y = %1)";
  EXPECT_TRUE(gives(check(scan, floats({1, -2, 3, 4}), "--check-nan"), 1,
                    {"%1/body/1 (log) in iteration 2 of %1", "log(-2) = nan"}));
  const std::string loop = R"(%1 = while_loop(%x) {carries=1,
    body=graph { input %a: f32[] %1 = log(%a) output b = %1 },
    condition=graph { input %a: f32[] %1 = equal(%a, %a) output go = %1 }} output y = %1)";
  EXPECT_TRUE(gives(check(loop, filled_array({f32, {}}, 2), "--check-nan"), 1, {"in iteration 2"}));
}

TEST_P(Checks, TheTraceHasEveryStepOfThePlan) {
  const Outcome outcome = check("%1 = exp(%x) %2 = tanh(%1) output y = %2", floats({1, 2}),
                                "--no-fuse --trace trace.json");
  EXPECT_TRUE(gives(outcome, 0, {"microseconds", "exp", "tanh"}));
  const nlohmann::json events = nlohmann::json::parse(read("trace.json"))["traceEvents"];
  ASSERT_EQ(events.size(), 3);
  EXPECT_THAT(events[2]["name"].get<std::string>(), HasSubstr("tanh"));
  EXPECT_EQ(events[2]["ph"], "X");
  EXPECT_GE(events[2]["ts"], events[1]["ts"].get<double>() + events[1]["dur"].get<double>());
}

}  // namespace
}  // namespace plait::test
