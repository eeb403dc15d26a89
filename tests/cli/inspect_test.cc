#include "plait/tests/cli/shell.h"

namespace plait::test {
namespace {

using Json = nlohmann::json;

class Inspect : public Shell {
 protected:
  Json summary_of(const std::string& body) const {
    write("g.txt", "graph {" + body + "}");
    return json_of("plait inspect g.txt --json");
  }
  Json node(const std::string& file, const std::string& name) const {
    return json_of("plait inspect " + file + " --json --node " + name);
  }
  // Of each cast in order.
  std::vector<Json> cast_origins(const std::string& file) const {
    const Json nodes = json_of("plait dump " + file + " --format json")["graph"]["nodes"];
    std::vector<Json> origins;
    for (const Json& each : nodes) {
      if (each["op"] == "cast")
        origins.push_back(node(file, each["results"][0]["id"].dump())["cast"]);
    }
    return origins;
  }
};

TEST_F(Inspect, SumsUpAGraph) {
  EXPECT_TRUE(gives(run("plait inspect model.pb"), 0,
                    {"Inputs: 2\n  x  f32[2,3]  24 B\n", "Transforms: none", "Nodes: 3\n"}));
  // A real model's inputs fill screens.
  const std::string text = output_of("plait inspect model.pb");
  EXPECT_LT(text.find("Peak memory"), text.find("Inputs: "));
  output_of("plait rewrite model.pb -p 'autocast(dtype=f16)' -o half.pb");
  const Json summary = json_of("plait inspect half.pb --json");
  EXPECT_EQ(summary["inputs"][1], Json::parse(R"({"name":"w","dtype":"f32","shape":[3,4]})"));
  EXPECT_EQ(summary["transforms"], Json::array({"autocast"}));
  EXPECT_EQ(summary["ops"], Json::parse(R"({"cast":3,"dot_general":1,"relu":1,"sum":1})"));
  // The product reads 18 elements, and relu and the last cast 8 each.
  EXPECT_EQ(summary["work"]["f16"], Json({{"product_flops", 2 * 2 * 3 * 4},
                                          {"other_flops", 8},
                                          {"bytes_read", 2 * (18 + 8 + 8)},
                                          {"bytes_written", 2 * (18 + 8 + 8)}}));
  EXPECT_EQ(summary["work"]["f32"]["product_flops"], 0);
  EXPECT_EQ(summary["work"]["f32"]["other_flops"], 8);
  EXPECT_EQ(summary["memory"]["inputs"], 4 * 18);
  EXPECT_EQ(summary["memory"]["peak"], 4 * 19 + summary["memory"]["temporaries"].get<int>());
}

TEST_F(Inspect, CountsConvolutionsAndTheirGradientsAlike) {
  const int forward = 2 * (2 * 6 * 4 * 4) * (2 * 3 * 3);
  EXPECT_EQ(summary_of(R"(input %x: f32[2,4,8,8] input %w: f32[6,2,3,3]
      %y = convolution(%x, %w) {dilation=[1,1], groups=2, padding=[1,1], stride=[2,2]}
      output y = %y)")["work"]["f32"]["product_flops"],
            forward);
  const Json gradients =
      json_of("plait rewrite g.txt -p 'sum | grad(wrt=[x, w])' | plait inspect - --json");
  EXPECT_EQ(gradients["work"]["f32"]["product_flops"], 2 * forward);
}

TEST_F(Inspect, CountsAttentionInItsOwnType) {
  const Json work = summary_of(R"(input %q: bf16[2,4,16,8] input %k: bf16[2,2,32,8]
      %y, %s = attention(%q, %k, %k) {causal=false, scale=0.5} output y = %y)")["work"];
  EXPECT_EQ(work["bf16"]["product_flops"], 2 * 2 * (2 * 4 * 16 * 32 * 8));
  EXPECT_EQ(work["f32"]["product_flops"], 0);
}

TEST_F(Inspect, CountsSubgraphs) {
  const std::string once = "graph { input %a: f32[10] %b = exp(%a) output b = %b }";
  const std::string twice = "graph { input %a: f32[10] %b = exp(%a) %c = exp(%b) output c = %c }";
  const auto summary = [&](const std::string& node) {
    return summary_of("input %x: f32[10] input %p: bool[] %unused = exp(%x) %y = " + node +
                      " output y = %y");
  };
  const auto flops = [&](const std::string& node) {
    return summary(node)["work"]["f32"]["other_flops"];
  };
  EXPECT_EQ(flops("checkpoint(%x) {body=" + twice + "}"), 20);
  EXPECT_EQ(flops("cond(%p, %x) {if_true=" + once + ", if_false=" + twice + "}"), 20);
  EXPECT_EQ(flops("scan(%x) {body=" + twice + ", carries=1, length=7, reverse=false, shared=0}"),
            140);
  const Json loop = summary("while_loop(%x) {body=" + twice + R"(, carries=1, condition=graph {
      input %a: f32[10] %no: bool[] = full() {value=false} output no = %no }})");
  EXPECT_EQ(loop["work"]["f32"]["other_flops"], 20);
  EXPECT_EQ(loop["has_while_loop"], true);
  EXPECT_EQ(loop["ops"]["exp"], 3);
  EXPECT_EQ(loop["unused_nodes"], 1);
  EXPECT_EQ(node("g.txt", "3/body/2")["text"], "%2: f32[10] = exp(%1)");
  EXPECT_TRUE(gives(run("plait inspect g.txt --node 3/bdy/2"), 2, {"It has: body, condition."}));
}

TEST_F(Inspect, TellsWhereANodeCameFrom) {
  EXPECT_TRUE(gives(run("plait inspect model.pb --node %2"), 0,
                    {"= dot_general(%x, %w)", "model.cc:10", "block/mlp", "= relu(%2)"}));
  EXPECT_EQ(node("model.pb", "w")["op"], "input");
  EXPECT_TRUE(gives(run("plait inspect model.pb --node 5"), 2, {"has 5 values"}));
  output_of("plait rewrite model.pb -p 'grad(wrt=[w])' -o grad.pb");
  const Json gradient = node("grad.pb", "grad.w");
  EXPECT_EQ(gradient["made_by"], "grad");
  EXPECT_EQ(gradient["forward"]["op"], "dot_general");
  EXPECT_EQ(gradient["line"], 10);
  EXPECT_EQ(gradient["scope"], "block/mlp");
}

TEST_F(Inspect, TellsWhichRuleMadeACast) {
  output_of("plait rewrite model.pb -p 'autocast(dtype=f16) | grad' -o grad.pb");
  const std::vector<Json> casts = cast_origins("grad.pb");
  EXPECT_EQ(casts.front()["rule"], "autocast");
  EXPECT_EQ(casts.front()["reader"], "dot_general");
  EXPECT_EQ(casts.front()["cast_class"], "lower");
  EXPECT_EQ(casts.back()["rule"], "derivative rule");

  write("g.txt", R"(graph { input %x: f32[2] input %h: f16[2]
    %2: f16[2] = cast(%x) {reason="user"}
    %3: f32[2] = cast(%2) {reason="promotion"} %4 = add(%3, %x)
    %5: f32[2] = cast(%h) {reason="autocast"} %6 = exp(%5)
    %7: f32[2] = cast(%h) {reason="autocast"} %8 = tanh(%7) })");
  EXPECT_EQ(node("g.txt", "2")["cast"]["rule"], "user");
  EXPECT_TRUE(gives(run("plait inspect g.txt --node 3"), 0, {"promotion: for %4 (add)"}));
  EXPECT_TRUE(gives(run("plait inspect g.txt --node 5"), 0,
                    {"autocast: for %6 (exp), whose cast class is float32: it runs in f32\n"}));
  EXPECT_TRUE(gives(run("plait inspect g.txt --node 7"), 0, {"is promote", "a policy's override"}));
}

}  // namespace
}  // namespace plait::test
