// The commands and flags that find a fault. tests/debug has the tests of what they call.
#include "plait/plait.h"
#include "plait/tests/cli/shell.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Debugging : public Shell {
 protected:
  Debugging() {
    write("g.txt", R"(graph { input %x: f32[3]
      %1 = multiply(%x, %x) @"m.py":1 scope="net/a"  %2 = subtract(%x, %1) @"m.py":2 scope="net/a"
      %3 = log(%2) @"m.py":3 scope="net/b"  %4 = sum(%3) {axes=[0]} @"m.py":4
      output loss = %4  output gap = %2 })");
    put("x.npy", {{"x", floats({0.5, 0.25, 0.75})}});
    put("bad.npy", {{"x", floats({0.5, 2, 0.75})}});
  }
  static Array floats(const std::vector<double>& values) {
    return make_array({f32, {std::ssize(values)}}, values);
  }
  void put(const std::string& file, const std::map<std::string, Array>& arrays) const {
    require_ok(save_arrays(arrays, path(file)));
  }
};

TEST_F(Debugging, InspectOpensFilesOfArrays) {
  EXPECT_EQ(output_of("plait inspect x.npy"), "x: f32[3] [0.5, 0.25, 0.75]\n");
  put("w.safetensors",
      {{"p.a", floats({1})}, {"p.b", floats({2})}, {"q", filled_array({bf16, {4, 5}}, 3)}});
  EXPECT_TRUE(gives(run("plait inspect - <w.safetensors"), 0, {"Arrays: 3", "bf16[4,5]  min 3"}));
  EXPECT_EQ(output_of("plait inspect w.safetensors --print p"),
            "p.a: f32[1] [1]\np.b: f32[1] [2]\n");
  EXPECT_EQ(json_of("plait inspect w.safetensors --json")["arrays"][2]["dtype"], "bf16");
  EXPECT_TRUE(gives(run("plait inspect w.safetensors --print p.c"), 2, {"no array 'p.c'"}));
  EXPECT_TRUE(gives(run("plait inspect $NUMPY/mixed.npz"), 0, {"cube"}));
}

TEST_F(Debugging, DiffComparesArraysExactlyOrToATolerance) {
  put("y.npy", {{"y", floats({0.5, 0.25, 0.7500001})}});
  EXPECT_TRUE(gives(run("plait diff x.npy y.npy"), 1, {"Element [2] is 0.7500001, not 0.75"}));
  EXPECT_EQ(
      output_of(
          "plait diff x.npy y.npy --rtol 1e-6; plait diff $NUMPY/cube.npy $NUMPY/fortran.npy"),
      "");
  put("a.npz", {{"a", floats({1})}});
  put("b.safetensors", {{"b", floats({1})}});
  EXPECT_TRUE(gives(run("plait diff a.npz b.safetensors"), 1, {"a: It is missing"}));
  EXPECT_TRUE(
      gives(run("plait diff x.npy g.txt"), 2, {"g.txt is a graph, but x.npy holds arrays"}));
  EXPECT_TRUE(gives(run("plait diff g.txt g.txt --atol 1"), 2, {"are for arrays"}));
}

TEST_F(Debugging, DiffFiltersByScopeAndSumsUpByOp) {
  output_of("sed 's/log/exp/; s/subtract/add/' g.txt >h.txt");
  EXPECT_TRUE(
      gives(run("plait diff g.txt h.txt --summary"), 1, {"1  log to exp", "1  subtract to add"}));
  EXPECT_THAT(run("plait diff g.txt h.txt --scope net/b").out,
              ::testing::AllOf(HasSubstr("exp("), Not(HasSubstr("add("))));
  EXPECT_TRUE(gives(run("plait diff g.txt h.txt --scope net.b"), 2, {"Did you mean 'net/b'"}));
}

TEST_F(Debugging, ExpectHoldsTheOutputsToAFile) {
  const std::string command = "plait run g.txt -i x.npy --expect ";
  put("gap.npy", {{"gap", floats({0.25, 0.1875, 0.19})}});
  EXPECT_TRUE(gives(run(command + "gap.npy"), 1, {"gap: Element [2] is 0.1875, not 0.19"}));
  EXPECT_TRUE(gives(run(command + "gap.npy --atol 0.01"), 0,
                    {"1 array agrees", "Nothing is expected of 1 more"}));
  put("slip.npz", {{"los", floats({0})}});
  EXPECT_TRUE(gives(run(command + "slip.npz"), 2, {"Did you mean 'loss'?"}));
  EXPECT_TRUE(gives(run("plait run g.txt -i x.npy --rtol 1"), 2, {"--rtol needs --expect"}));
}

TEST_F(Debugging, OneCommandShowsAValueAndItsGradient) {
  EXPECT_TRUE(
      gives(run("plait run g.txt -i x.npy --tap net/a --passes grad --print tap"), 0,
            {"tap.net/a: f32[3] [0.25, 0.1875, 0.1875]", "tap.grad.net/a: f32[3] [4, 5.33"}));
}

TEST_F(Debugging, TheChecksSetTheStatusAndFillThePage) {
  EXPECT_TRUE(
      gives(run("plait run g.txt -i x.npy --check-grads --check-rounding --profile --html p.html"),
            0, {"agree with finite differences", "against f64", "By scope", "m.py:3"}));
  EXPECT_THAT(read("p.html"), ::testing::AllOf(HasSubstr("\"time\":"), HasSubstr("\"error\":")));
  output_of("sed 's/log(/stop_gradient(/' g.txt >h.txt");
  EXPECT_TRUE(gives(run("plait run h.txt -i x.npy --check-grads --wrt x"), 1,
                    {"(stop_gradient, m.py:3, in net/b)"}));
  EXPECT_TRUE(gives(run("plait run g.txt -i x.npy --html g.txt"), 2, {"would replace a graph"}));
}

TEST_F(Debugging, AnExtractedPartRunsOnTheValuesThatItHad) {
  output_of("plait extract g.txt --scope net/b -o part.pb -i x.npy --save-inputs part.npz");
  EXPECT_TRUE(is_identical(array_in("part.npz", "gap"), floats({0.25, 0.1875, 0.1875})));
  EXPECT_TRUE(gives(run("plait run part.pb -i part.npz"), 0, {"v3  f32[3]  [-1.386"}));
  EXPECT_TRUE(gives(run("plait extract g.txt --to 2 -i x.npy"), 2, {"--save-inputs"}));
}

TEST_F(Debugging, MinimizeWritesACaseThatStillFails) {
  EXPECT_TRUE(gives(run("plait minimize g.txt -i bad.npy --nan -o small.txt"), 0,
                    {"From 4 nodes to 1", "[-2]"}));
  EXPECT_TRUE(gives(run("plait run small.txt -i small.inputs.safetensors --check-nan"), 1,
                    {"(log, m.py:3, in net/b)"}));
  write("my test.sh", "! plait dump \"$1\" | grep -q subtract");
  EXPECT_TRUE(gives(run("plait minimize g.txt -i x.npy --test 'sh \"my test.sh\"' -o small.txt"), 0,
                    {"to 1."}));
  EXPECT_THAT(read("small.txt"), HasSubstr("subtract"));
  EXPECT_TRUE(
      gives(run("plait minimize g.txt -i x.npy --test no_such_program"), 2, {"cannot run"}));
  EXPECT_TRUE(
      gives(run("plait minimize g.txt -i x.npy --mismatch --device cpu"), 2, {"agree on both"}));
  EXPECT_TRUE(gives(run("plait minimize g.txt -i x.npy"), 2, {"one of --nan"}));
}

TEST_F(Debugging, ATunedPolicyIsAFileOfPasses) {
  EXPECT_TRUE(gives(run("plait tune model.pb --random-inputs --tolerance 1e-6 -o policy.txt"), 0,
                    {"chosen"}));
  EXPECT_THAT(read("policy.txt"), HasSubstr("float32"));
  EXPECT_THAT(output_of("plait rewrite model.pb --passes @policy.txt"), Not(HasSubstr("bf16")));
  write("policy.txt", "autocast(dtype=f8)");
  EXPECT_TRUE(
      gives(run("plait rewrite model.pb --passes @policy.txt"), 2, {"policy.txt: pipeline:1:16"}));
}

TEST_F(Debugging, APluginThatCannotLoadIsAnError) {
  write("junk.so", "no library");
  EXPECT_TRUE(
      gives(run("plait rewrite g.txt --plugin junk.so --passes grad"), 2, {"cannot load junk.so"}));
  EXPECT_TRUE(gives(run("PLAIT_PYTHON=/no/python plait rewrite g.txt --plugin a.py --passes grad"),
                    2, {"/no/python"}));
}

}  // namespace
}  // namespace plait::test
