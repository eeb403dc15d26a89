// What all commands share: help, slips, streams and outputs.
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "plait/graph/io/array_files.h"
#include "plait/plait.h"
#include "plait/tests/cli/shell.h"
#include "plait/tests/support/status.h"
#include "plait/version.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;

using Usage = Shell;

TEST_F(Usage, EveryExampleInTheHelpWorks) {
  std::filesystem::copy("tests/onnx/samples/shapes_are_computed_at_import.onnx",
                        path("model.onnx"));
  const Array x = random_array({f32, {2, 3}}, 1);
  require_ok(save_arrays({{"x", x}, {"w", random_array({f32, {3, 4}}, 2)}}, path("inputs.npz")));
  require_ok(save_arrays({{"x", x}}, path("batch.npy")));
  for (const std::string name :
       {"", "dump", "inspect", "verify", "rewrite", "diff", "plan", "run", "import"}) {
    const std::string help = output_of("plait " + name + " --help");
    EXPECT_EQ(help, output_of("plait help " + name));
    EXPECT_THAT(output_of("plait --help"), HasSubstr("  " + name));
    const std::vector<std::string> halves = absl::StrSplit(help, "\nExamples:\n");
    ASSERT_EQ(halves.size(), 2) << help;
    ASSERT_THAT(halves[1], HasSubstr("plait " + name));
    for (const absl::string_view example : absl::StrSplit(halves[1], '\n', absl::SkipEmpty())) {
      const Outcome outcome = run(std::string(example));
      const bool shows_a_change = example.find("| plait diff") != absl::string_view::npos;
      EXPECT_TRUE(gives(outcome, shows_a_change ? 1 : 0)) << example;
      EXPECT_EQ(outcome.err, "") << example;
    }
  }
}

TEST_F(Usage, NamedSizesComeFromAFlagOrFromTheArrays) {
  for (const auto& [name, most] : {std::pair("sized.pb", 4), std::pair("more.pb", 8)}) {
    const TensorType rows = {f32, {Dim("n", {.max = most}), 3}};
    require_ok(save(value_of(capture([](const Tensor& x) { return x * 2; }, named("x", rows))),
                    path(name)));
  }
  require_ok(save_arrays({{"x", random_array({f32, {2, 3}}, 1)}}, path("x.npy")));
  EXPECT_THAT(output_of("plait dump sized.pb"), HasSubstr("size n in [0,4]"));
  EXPECT_THAT(output_of("plait specialize sized.pb --sizes n=4"), HasSubstr("f32[4,3]"));
  EXPECT_THAT(output_of("plait run sized.pb -i x.npy"), HasSubstr("f32[2,3]"));
  EXPECT_THAT(output_of("plait run sized.pb --random-inputs --sizes n=1"), HasSubstr("f32[1,3]"));
  EXPECT_TRUE(gives(run("plait run sized.pb --random-inputs"), 2, {"--sizes"}));
  EXPECT_TRUE(gives(run("plait specialize sized.pb --sizes n=5"), 2, {"'n'"}));
  EXPECT_THAT(run("plait inspect sized.pb").out, HasSubstr("48 B"));
  EXPECT_THAT(output_of("plait inspect sized.pb --sizes n=1"), HasSubstr("12 B"));
  EXPECT_THAT(output_of("plait dump sized.pb --format dot"), HasSubstr("f32[n,3]"));
  EXPECT_THAT(output_of("plait dump sized.pb --format html"), HasSubstr("f32[n,3]"));
  EXPECT_TRUE(gives(run("plait plan sized.pb"), 2, {"pecialize"}));
  EXPECT_TRUE(gives(run("plait diff sized.pb more.pb"), 1));
  EXPECT_THAT(run("plait diff sized.pb more.pb").out, HasSubstr("[0,8]"));
}

TEST_F(Usage, TheVersionSaysWhatWasBuiltIn) {
  EXPECT_THAT(output_of("plait --version"),
              testing::MatchesRegex("plait " + std::string(kVersion) +
                                    "\nformat version [0-9]+\n"
                                    "built (with CUDA [0-9]+\\.[0-9]+|without CUDA)\n"));
  const bool has_no_cuda =
      run("plait run model.pb --random-inputs --device cuda").err.find("built without CUDA") !=
      std::string::npos;
  EXPECT_EQ(output_of("plait --version").ends_with("without CUDA\n"), has_no_cuda);
}

TEST_F(Usage, ASlipGetsTheNearestName) {
  const std::vector<std::pair<std::string, std::string>> slips = {
      {"plait isnpect model.pb", "inspect"},
      {"plait model.pb", "plait dump model.pb"},
      {"plait dump model.pb --fromat json", "--format"},
      {"plait dump model.pb -format json", "--format"},
      {"plait dump model.pb --format=jsno", "json"},
      {"plait run model.pb --random_inputs", "--random-inputs"},
      {"plait run model.pb --device refrence", "reference"},
      {"plait plan model.pb --numerics relax", "relaxed"},
      {"plait rewrite model.pb --passes 'grad | simplfy'", "simplify"},
      {"plait rewrite model.pb --passes 'autocast(dtyp=f16)'", "dtype"},
      {"plait inspect model.pb --node los", "loss"}};
  for (const auto& [command, meant] : slips) {
    EXPECT_TRUE(gives(run(command), 2, {"Did you mean '" + meant + "'?"})) << command;
  }
}

TEST_F(Usage, WrongArgumentsAreNamed) {
  EXPECT_TRUE(gives(run("plait"), 2, {"Usage: plait COMMAND"}));
  EXPECT_TRUE(gives(run("plait diff model.pb"), 2, {"AFTER is missing"}));
  EXPECT_TRUE(gives(run("plait dump model.pb out.txt"), 2, {"also given 'out.txt'"}));
  EXPECT_TRUE(gives(run("plait dump model.pb -o"), 2, {"--output needs a value"}));
  EXPECT_TRUE(gives(run("plait dump model.pb -o --format json"), 2, {"--output needs a value"}));
  EXPECT_TRUE(gives(run("plait dump model.pb -o a -o b"), 2, {"--output is given twice"}));
  EXPECT_TRUE(gives(run("plait inspect model.pb --json=no"), 2, {"--json takes no value"}));
  EXPECT_TRUE(gives(run("plait rewrite model.pb"), 2, {"needs --passes"}));
  EXPECT_TRUE(gives(run("plait dump none.pb"), 2, {"cannot read none.pb: No such file"}));
  EXPECT_TRUE(gives(run("plait dump ."), 2, {"Is a directory"}));
  EXPECT_TRUE(gives(run("plait dump $NUMPY/mixed.npz"), 2, {"holds arrays, not a graph"}));
  EXPECT_TRUE(gives(run("plait dump model.pb -o model.svg"), 2, {"dot -Tsvg"}));
  EXPECT_TRUE(gives(run("plait diff - - <model.pb"), 2, {"only once"}));
  EXPECT_TRUE(gives(run("cp model.pb ./-x && plait verify -- -x"), 0));
}

TEST_F(Usage, ASyntaxErrorGivesFileLineAndColumn) {
  write("bad.txt", "graph {\r\n\tinput %x: f32[2]\r\n  %y = exp(%x\r\n}");
  EXPECT_TRUE(gives(run("plait dump bad.txt"), 2, {"bad.txt:4:1: expected ',' or ')'"}));
  EXPECT_TRUE(gives(run("sed s/relu/rleu/ model.txt | plait dump -"), 2,
                    {"<stdin>:5:8: ", "Did you mean 'relu'?"}));
  EXPECT_TRUE(gives(run("plait plan - <bad.txt"), 2, {"<stdin>:4:1: "}));
  EXPECT_TRUE(gives(run("plait rewrite model.pb -p 'grad | | sum'"), 2, {"pipeline:1:8: "}));
}

TEST_F(Usage, EveryCommandReadsEveryFormAlike) {
  write("edited.txt",
        "\xef\xbb\xbf# a comment\r\n\r\n" +
            absl::StrReplaceAll(read("model.txt"), {{"\n", "  // why\r\n\r\n"}, {"  ", "\t"}}));
  output_of("plait dump model.pb -o model.json && plait dump model.pb -o model.pbtxt");
  for (const std::string command : {"dump", "inspect", "verify", "rewrite -p grad", "diff model.pb",
                                    "plan", "run --random-inputs --device cpu"}) {
    const std::string expected = output_of("plait " + command + " - <model.pb");
    for (const char* file : {"model.txt", "edited.txt", "model.json", "model.pbtxt"}) {
      EXPECT_EQ(output_of(std::string("cat ") + file + " | plait " + command + " -"), expected);
    }
  }
}

TEST_F(Usage, EveryReaderNamesWhatStandsInForAFile) {
  output_of("gzip -c model.pb >packed && head -c 500 /dev/zero >zeros");
  write("page", "\n<!DOCTYPE html>\n<html>Sign in</html>");
  write("pointer", "version https://git-lfs.github.com/spec/v1\n");
  for (const std::string reader : {"plait dump ", "plait import ", "plait run model.pb -i "}) {
    EXPECT_TRUE(gives(run(reader + "packed"), 2, {"gzip -d"})) << reader;
    EXPECT_TRUE(gives(run(reader + "zeros"), 2, {"unfinished download"})) << reader;
    EXPECT_TRUE(gives(run(reader + "page"), 2, {"a web page"})) << reader;
    EXPECT_TRUE(gives(run(reader + "pointer"), 2, {"git lfs pull"})) << reader;
  }
  write("x.csv", "1,2,3\n4,5,6\n");
  EXPECT_TRUE(gives(run("plait run model.pb -i x.csv"), 2, {"a text that starts with \"1,2,3"}));
  EXPECT_TRUE(gives(run("plait run model.pb -i model.pb"), 2, {"but a graph"}));
}

TEST_F(Usage, NothingBinaryGoesToATerminal) {
  for (const char* command :
       {"plait dump model.pb --format binary", "plait rewrite model.pb -p grad --format binary",
        "plait run model.pb --random-inputs -o -"}) {
    const Outcome outcome = run_on_terminal(command);
    EXPECT_TRUE(gives(outcome, 2, {"is a terminal"}));
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_TRUE(gives(run_on_terminal("plait rewrite model.pb -p grad -o -"), 0, {"grad.x"}));
}

TEST_F(Usage, AClosedPipeIsNoError) {
  std::string text = "graph { input %0: f32[2]";
  for (int i = 1; i < 20000; ++i) absl::StrAppend(&text, " %", i, " = exp(%", i - 1, ")");
  write("long.txt", text + "}");
  const Outcome outcome = run("plait dump long.txt | head -n 1");
  EXPECT_TRUE(gives(outcome, 0, {"plait 2\n"}));
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Usage, AFullDiskIsAnError) {
  EXPECT_TRUE(gives(run("plait dump model.pb >/dev/full"), 2, {"No space left"}));
  EXPECT_TRUE(gives(run("plait verify model.pb >/dev/full"), 2, {"No space left"}));
}

TEST_F(Usage, AFailureLeavesTheOutputAsItWas) {
  write("old.html", "old");
  write("old.npz", "old");
  write("big.txt", "graph { %0: f32[1000] = full() {value=1.0} output y = %0 }");
  const std::string files = output_of("ls -A; cksum *");
  // The limit is in KiB.
  EXPECT_TRUE(gives(run("ulimit -f 1; plait dump model.pb -o old.html"), 2, {"File too large"}));
  EXPECT_TRUE(
      gives(run("ulimit -f 1; plait run big.txt --device cpu -o old.npz"), 2, {"too large"}));
  EXPECT_TRUE(gives(run("plait rewrite model.pb -p 'grad(wrt=[y])' -o model.pb"), 2));
  EXPECT_TRUE(gives(run("plait run model.pb -o old.npz"), 2));
  EXPECT_TRUE(gives(run("plait dump model.pb -o none/a.txt"), 2, {"cannot write none/a.txt"}));
  EXPECT_EQ(output_of("ls -A; cksum *"), files);
}

TEST_F(Usage, LinksAndPipesAreWrittenThrough) {
  write("target.dot", "old");
  output_of("ln -s target.dot link.dot && plait dump model.pb -o link.dot && test -L link.dot");
  EXPECT_THAT(read("target.dot"), HasSubstr("digraph"));
  EXPECT_EQ(output_of("mkfifo p && { cat p & plait dump model.pb -o p; wait; } && test -p p"),
            output_of("plait dump model.pb"));
}

}  // namespace
}  // namespace plait::test
