// dump, verify, rewrite, diff and plan.
#include <sys/resource.h>

#include "plait/plait.h"
#include "plait/tests/cli/shell.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/cuda_kernels.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

using Dump = Shell;
using Verify = Shell;
using Rewrite = Shell;
using Diff = Shell;
using Plan = Shell;
using OddNames = Shell;

TEST_F(Dump, NumbersThatAreNotFiniteSurviveEveryForm) {
  write("odd.txt", R"(graph {
    %a: f32[2] = full() {value=-inf} %b: f32[2] = full() {value=inf} %c: f32[2] = full() {value=nan}
    %d: f32[2] = full() {value=-0.0} %e: f16[3] = constant() {value=array(nan, -inf, -0.0)} })");
  output_of("plait dump odd.txt -o odd.pb");
  for (const std::string format : {"text", "json", "pbtxt", "binary"}) {
    EXPECT_EQ(output_of("plait dump odd.pb --format " + format + " | plait dump - --format binary"),
              read("odd.pb"));
  }
  const nlohmann::json nodes = json_of("plait dump odd.pb --format json")["graph"]["nodes"];
  EXPECT_EQ(nodes[0]["attributes"]["value"]["float"], "-inf");
  EXPECT_EQ(nodes[2]["attributes"]["value"]["float"], "nan");
  EXPECT_TRUE(gives(run("plait diff odd.pb odd.txt"), 0));
}

TEST_F(Dump, TheOutputsNameDecidesTheFormat) {
  for (const auto& [name, start] : std::map<std::string, std::string>{{"a.txt", "plait 2"},
                                                                      {"a.json", "{"},
                                                                      {"a.pbtxt", "format_version"},
                                                                      {"a.pb", "\b"},
                                                                      {"a.dot", "digraph"},
                                                                      {"a.mlir", "// XLA"},
                                                                      {"a.html", "<!"}}) {
    EXPECT_EQ(output_of("plait dump model.txt -o " + name), "");
    EXPECT_THAT(read(name), ::testing::StartsWith(start));
  }
  EXPECT_THAT(output_of("plait dump model.pb"), HasSubstr("model.cc"));
  EXPECT_THAT(output_of("plait dump model.pb --no-provenance"), Not(HasSubstr("model.cc")));
}

TEST_F(Dump, StableHloHoldsTheWeights) {
  const Array ones = filled_array({f32, {200, 200}}, 1);
  require_ok(save(value_of(capture([&] { return exp(constant(ones)); })), path("w.pb")));
  std::string bytes;
  for (int i = 0; i < 200 * 200; ++i) bytes += "0000803f";
  EXPECT_TRUE(output_of("plait dump w.pb --format stablehlo").find(bytes) != std::string::npos);
}

TEST_F(Dump, StableHloTakesTheNamedSizes) {
  const auto negated = [](const Tensor& x) { return -x; };
  const TensorType type = {f32, {Dim("n", {.max = 8}), Dim("t")}};
  require_ok(save(value_of(capture(negated, type)), path("sized.pb")));
  const std::string dump = "plait dump sized.pb --format stablehlo";
  EXPECT_TRUE(gives(run(dump + " --sizes n=2 t=3"), 0, {"tensor<2x3xf32>"}));
  EXPECT_TRUE(gives(run(dump), 2, {"no value: n, t.", "--sizes n="}));
  EXPECT_TRUE(gives(run(dump + " --sizes n=2"), 2, {"no value: t."}));
  EXPECT_TRUE(gives(run(dump + " --sizes n=9 t=3"), 2, {"'n' is 9"}));
}

TEST_F(Dump, WeightsAreReferredToOrCopiedAsFits) {
  const Array weights = random_array({f32, {200, 200}}, 1);
  require_ok(save(value_of(capture([&] { return exp(constant(weights)); })), path("w.pb")));
  for (const std::string format : {"text", "json", "pbtxt"}) {
    const std::string dump = "plait dump w.pb --format " + format;
    EXPECT_LT(output_of(dump + " | cat").size(), 2000);
    output_of(dump + " | plait diff w.pb -");
    output_of("mkdir " + format + " && " + dump + " -o " + format + "/saved && " + dump +
              " --inline-weights | cat >" + format + "/printed && " + dump + " >" + format +
              "/kept");
    output_of("cd " + format +
              " && for f in saved printed kept; do plait diff $f ../w.pb || exit; done");
  }
  output_of("plait dump w.pb --format binary | plait dump - | plait diff - w.pb");
  output_of("plait dump w.pb -o short.txt --inline-limit 1000 && plait diff short.txt w.pb");
  EXPECT_LT(read("short.txt").size(), 2000);

  output_of("plait dump w.pb | cat >view.txt");
  const Array others = random_array({f32, {200, 200}}, 2);
  require_ok(save(value_of(capture([&] { return exp(constant(others)); })), path("w.pb")));
  EXPECT_TRUE(gives(run("plait dump view.txt"), 2, {"saved again with other weights"}));
}

TEST_F(Dump, ADamagedWeightIsFoundByWhateverReadsIt) {
  const Array weights = random_array({f32, {200, 200}}, 1);
  require_ok(save(value_of(capture([&] { return exp(constant(weights)); })), path("w.pb")));
  std::string bytes = read("w.pb");
  bytes[bytes.size() / 2] ^= 1;
  write("w.pb", bytes);
  const Outcome verdict = run("plait verify w.pb");
  EXPECT_EQ(verdict.status, 1);
  EXPECT_THAT(verdict.err, HasSubstr("checksum"));
  for (const std::string command :
       {"run w.pb", "rewrite w.pb -p simplify", "dump w.pb -o w.txt", "dump w.pb -o w.mlir"}) {
    EXPECT_TRUE(gives(run("plait " + command), 2, {"checksum"})) << command;
  }
}

TEST_F(Dump, NoOutputReplacesAFileOfAnotherFormat) {
  for (const std::string command :
       {"rewrite model.pb -p grad -o m.onnx", "dump model.pb -o c.safetensors",
        "dump model.pb --format text -o x.npy", "dump model.txt --format html -o model.pb",
        "diff model.pb model.txt -o model.pb", "plan model.pb -o c.pt",
        "run model.pb --random-inputs --trace model.pb"}) {
    EXPECT_TRUE(gives(run("plait " + command), 2, {"a name that ends in"})) << command;
  }
  EXPECT_TRUE(gives(run("plait plan model.pb -o model.txt"), 2, {"would replace a graph"}));
  output_of(
      "plait diff model.pb model.txt && plait plan model.pb -o a.txt && plait plan model.pb -o "
      "a.txt");
}

// The 8 GiB of weights take no room on the disk, but reading them would take that much memory.
TEST_F(Dump, LookingAtAGraphDoesNotLoadItsWeights) {
  const std::string header =
      R"({"w":{"dtype":"F32","shape":[2147483648],"data_offsets":[0,8589934592]}})";
  write("w.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header);
  std::filesystem::resize_file(path("w.safetensors"), 8 + header.size() + (int64_t{8} << 30));
  write("w.txt", R"(weights "w.safetensors"
    graph { %w: f32[2147483648] = constant() {value=external("w")} %y = exp(%w) output y = %y })");
  for (const std::string command :
       {"dump", "dump --format json", "dump --format pbtxt", "dump --format dot",
        "dump --format html", "inspect", "inspect --node 1", "verify"}) {
    EXPECT_LT(output_of("plait " + command + " w.txt").size(), 1'000'000);
    rusage usage{};
    getrusage(RUSAGE_CHILDREN, &usage);
    ASSERT_LT(usage.ru_maxrss, int64_t{4} << 20) << command;  // KiB
  }
  const nlohmann::json memory = json_of("plait inspect w.txt --json")["memory"];
  EXPECT_EQ(memory["constants"], int64_t{8} << 30);
  EXPECT_EQ(memory["inputs"], 0);
  EXPECT_EQ(memory["peak"], int64_t{16} << 30);
}

TEST_F(Verify, TellsAnInvalidGraphFromAnUnreadableFile) {
  EXPECT_TRUE(gives(run("plait verify model.pb"), 0, {"valid: 2 inputs, 3 nodes, 1 output."}));
  write("bad.txt", "graph {\n  input %x: f32[2]\n  %y: f16[2] = exp(%x)\n}");
  const Outcome bad = run("plait verify bad.txt");
  EXPECT_EQ(bad.status, 1);
  EXPECT_EQ(bad.err, "plait: bad.txt:3:3: exp: gives f32[2], not f16[2].\n");
  EXPECT_TRUE(gives(run("head -c 40 model.pb | plait verify -"), 1));
  EXPECT_TRUE(gives(run("plait verify none.txt"), 2));
}

TEST_F(Rewrite, GivesTheRightGradient) {
  require_ok(save_arrays({{"x", make_array({f32, {2, 3}}, {1, 2, 3, -1, -1, -1})},
                          {"w", filled_array({f32, {3, 4}}, 0.5)}},
                         path("in.npz")));
  output_of("plait rewrite model.pb -p 'grad(wrt=[x])' -o model.pb");
  output_of("plait run model.pb -i in.npz -o out.npz");
  EXPECT_TRUE(
      is_identical(array_in("out.npz", "grad.x"), make_array({f32, {2, 3}}, {2, 2, 2, 0, 0, 0})));
}

TEST_F(Rewrite, FollowsTheRolesInEveryForm) {
  write("roles.txt", R"(graph {
    input %params.w: f32[2] trainable
    input %params.shift: f32[2] frozen
    input %x: f32[2]
    %a = add(%x, %params.shift)  %p = multiply(%a, %params.w)  %loss = sum(%p) {axes=[0]}
    output loss = %loss })");
  require_ok(save_arrays({{"params.w", make_array({f32, {2}}, {1, 1})},
                          {"params.shift", make_array({f32, {2}}, {10, 20})},
                          {"x", make_array({f32, {2, 2}}, {1, 2, 3, 4})}},
                         path("in.npz")));
  for (const std::string file : {"g.pb", "g.txt", "g.json", "g.pbtxt"}) {
    output_of("plait dump roles.txt -o " + file);
    output_of("plait rewrite " + file + " -p grad | plait rewrite - -p 'vmap(size=2)' -o each.pb");
    output_of("plait run each.pb -i in.npz -o out.npz");
    EXPECT_EQ(value_of(load_arrays(path("out.npz"))).size(), 1) << file;
    EXPECT_TRUE(is_identical(array_in("out.npz", "grad.params.w"),
                             make_array({f32, {2, 2}}, {11, 22, 13, 24})));
  }
  EXPECT_EQ(json_of("plait inspect each.pb --json")["inputs"][1]["role"], "frozen");
  for (const std::string look : {"inspect each.pb", "dump each.pb --format dot"}) {
    EXPECT_TRUE(gives(run("plait " + look), 0, {"trainable", "frozen"})) << look;
  }
  EXPECT_TRUE(gives(run("plait dump each.pb --format html"), 0, {R"("role":"frozen")"}));
  EXPECT_TRUE(
      gives(run("sed s/frozen/trainable/ roles.txt | plait diff g.pb -"), 1, {"changed role"}));
  EXPECT_TRUE(gives(run("sed s/frozen/key/ roles.txt | plait dump -"), 2, {"a key is u32[2]"}));
  EXPECT_TRUE(gives(run("sed s/frozen/frozn/ roles.txt | plait dump -"), 2, {":3:", "frozn"}));
}

TEST_F(Rewrite, KeepsEveryStageUpToAFailure) {
  output_of("plait rewrite model.pb -p 'autocast | grad' -p simplify --dump-each a/b -o out.pb");
  EXPECT_EQ(output_of("ls a/b"), "00-input.txt\n01-autocast.txt\n02-grad.txt\n03-simplify.txt\n");
  output_of("plait diff a/b/00-input.txt model.pb && plait diff a/b/03-simplify.txt out.pb");
  output_of("plait rewrite a/b/01-autocast.txt -p grad | plait diff - a/b/02-grad.txt");
  EXPECT_TRUE(gives(run("plait rewrite model.pb -p 'autocast | grad(wrt=[y])' --dump-each c"), 2));
  EXPECT_EQ(output_of("ls c"), "00-input.txt\n01-autocast.txt\n");
}

TEST_F(Diff, TheStatusSaysSameDifferentOrError) {
  output_of("plait rewrite model.pb -p 'autocast(dtype=f16)' -o half.pb");
  EXPECT_EQ(output_of("plait diff model.pb model.txt"), "");
  EXPECT_TRUE(gives(run("plait diff model.pb half.pb"), 1, {"f16[2,3] = cast(%x)"}));
  EXPECT_TRUE(gives(run("plait diff model.pb none.pb"), 2));
  EXPECT_TRUE(gives(run("plait diff model.pb half.pb --format html"), 1, {"<html"}));
  const Outcome json = run("plait diff model.pb half.pb --json");
  EXPECT_EQ(json.status, 1);
  EXPECT_NE(nlohmann::json::parse(json.out), json_of("plait diff model.pb model.pb --json"));
}

TEST_F(Diff, HasColorOnATerminalUnlessToldOtherwise) {
  output_of("plait rewrite model.pb -p autocast -o half.pb");
  const std::string diff = "plait diff model.pb half.pb";
  const auto has_color = [](const Outcome& outcome) {
    EXPECT_TRUE(gives(outcome, 1, {"cast"}));
    return outcome.out.find('\x1b') != std::string::npos;
  };
  EXPECT_FALSE(has_color(run(diff)));
  EXPECT_TRUE(has_color(run(diff + " --color always")));
  EXPECT_TRUE(has_color(run_on_terminal(diff)));
  EXPECT_FALSE(has_color(run_on_terminal(diff + " --color=never")));
  EXPECT_FALSE(has_color(run_on_terminal("NO_COLOR=1 " + diff)));
  EXPECT_TRUE(has_color(run_on_terminal("NO_COLOR=1 " + diff + " --color always")));
}

TEST_F(Plan, TakesAMemoryBudget) {
  const std::string plan = "plait plan model.pb --memory-budget ";
  EXPECT_EQ(output_of(plan + "1.5GiB"), output_of("plait plan model.pb"));
  EXPECT_TRUE(gives(run(plan + "0.01kB"), 2, {"budget is 10 bytes", "needs at least"}));
  EXPECT_TRUE(gives(run("plait run model.pb --random-inputs --memory-budget 10"), 2, {"at least"}));
  for (const char* size : {"0", "GB", "2GBs", "nan"})
    EXPECT_TRUE(gives(run(plan + size), 2, {"must be a size such as"}));
}

TEST_F(Plan, NeedsNoGpu) {
  const std::string plan = "CUDA_VISIBLE_DEVICES= plait plan model.pb";
  EXPECT_TRUE(gives(run(plan), 0, {"relu", "model.cc:12", "peak"}));
  EXPECT_THAT(output_of(plan), Not(HasSubstr("__global__")));
  EXPECT_THAT(output_of(plan + " --source"), HasSubstr("__global__"));
  EXPECT_NE(output_of(plan + " --no-fuse"), output_of(plan));
  EXPECT_TRUE(gives(run(plan + " --device cpu"), 0, {"relu"}));
  EXPECT_TRUE(gives(run(plan + " --device reference"), 2, {"has no plan"}));

  EXPECT_TRUE(gives(run("plait plan --list-passes"), 0, {"graph:", "  fuse\n", "(CUDA, relaxed)"}));
  EXPECT_TRUE(gives(run(plan + " --list-passes"), 2, {"takes no GRAPH"}));
  EXPECT_TRUE(gives(run(plan + " --after expand | plait verify -"), 0, {}));
  EXPECT_TRUE(gives(run(plan + " --after store"), 0, {"loop [", "relu"}));
  EXPECT_TRUE(gives(run(plan + " --after fusee"), 2, {"Did you mean 'fuse'?"}));
  EXPECT_TRUE(gives(run(plan + " --after fuse --source"), 2, {"finished plan"}));

  EXPECT_EQ(output_of(plan + " --source --target h100"), output_of(plan + " --source"));
  EXPECT_TRUE(gives(run(plan + " --target t4"), 0, {"relu"}));
  EXPECT_TRUE(gives(run(plan + " --target H100"), 2, {"t4, a100, l4, h100, b200"}));
  EXPECT_TRUE(gives(run(plan + " --target t4 --device cpu"), 2, {"names a GPU"}));
}

TEST_F(OddNames, StayTextEverywhere) {
  const std::string name = "a\"</script>*/\nMARK\\\x1b[31m";
  const std::string quoted = R"("a\"</script>*/\nMARK\\\x1b[31m")";
  write("odd.txt", "graph { transform " + quoted + " input %" + quoted + R"(: f32[2]
    input %"\xff\\": f32[2]
    %2 = add(%)" + quoted +
                       R"(, %"\xff\\") @)" + quoted + ":1 scope=" + quoted + " made_by=" + quoted +
                       " %3 = log(%2) @" + quoted + ":2 output " + quoted + " = %3 }");

  const nlohmann::json graph = json_of("plait dump odd.txt --format json")["graph"];
  EXPECT_EQ(graph["inputs"][0]["name"], name);
  EXPECT_EQ(graph["inputs"][1]["name"]["base64"], "/1w=");
  EXPECT_EQ(json_of("plait inspect odd.txt --json")["outputs"][0]["name"], name);
  EXPECT_EQ(json_of("plait inspect odd.txt --node 2 --json")["scope"], name);
  output_of("plait run odd.txt --random-inputs --trace trace.json -o out.safetensors");
  EXPECT_TRUE(nlohmann::json::accept(read("trace.json")));
  EXPECT_EQ(array_in("out.safetensors", name).shape(), Shape{2});

  for (const std::string command :
       {"dump", "dump --format json", "dump --format pbtxt", "dump --format dot",
        "dump --format html", "inspect", "inspect --node 2", "diff model.pb", "plan --source",
        "run --random-inputs --check --check-nan --profile"}) {
    const Outcome outcome = run("plait " + command + " odd.txt");
    EXPECT_LT(outcome.status, 2) << command << outcome.err;
    for (const char* raw : {"\nMARK", "\x1b", "\xff"}) {
      EXPECT_EQ(outcome.out.find(raw), std::string::npos) << command;
    }
  }
  EXPECT_THAT(output_of("plait dump odd.txt --format html"), Not(HasSubstr("</script>*/")));
  EXPECT_THAT(output_of("plait dump odd.txt --format json"), Not(HasSubstr("</script>")));
  const std::string plan = output_of("plait plan odd.txt --source");
  EXPECT_THAT(plan.substr(plan.find("// Module")), Not(HasSubstr("MARK")));
  if (has_nvrtc()) {
    EXPECT_TRUE(cuda_kernels_compile(value_of(load(path("odd.txt")))));
  }
}

}  // namespace
}  // namespace plait::test
