// `plait import`. The meanings of ops are tested from Python, in tests/onnx.
#include <array>
#include <cctype>

#include "plait/interop/onnx/model.pb.h"
#include "plait/plait.h"
#include "plait/tests/cli/shell.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

namespace file = internal::onnx::file;
using Names = std::vector<std::string>;

constexpr int kFloat = 1;
constexpr int kUint16 = 4;
constexpr int kInt64 = 7;

void declare(file::ValueInfo& value, const std::string& name, int type, const Names& sizes) {
  value.set_name(name);
  file::TensorType& tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(type);
  for (const std::string& size : sizes) {
    file::Dimension& axis = *tensor.mutable_shape()->add_dim();
    std::isdigit(size[0]) != 0 ? axis.set_dim_value(std::stoi(size)) : axis.set_dim_param(size);
  }
}

void describe(file::Node& node, const std::string& op, const Names& inputs,
              const std::string& output) {
  node.set_op_type(op);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
}

// The model starts as "scores/0" = "input:0" [batch, 2] @ "fc.weight" [2].
class Import : public Shell {
 protected:
  Import() {
    model_.set_ir_version(10);
    model_.add_opset_import()->set_version(17);
    declare(*graph_.add_input(), "input:0", kFloat, {"batch", "2"});
    graph_.add_output()->set_name("scores/0");
    describe(*graph_.add_node(), "MatMul", {"input:0", "fc.weight"}, "scores/0");
    weight_.set_name("fc.weight");
    weight_.set_data_type(kFloat);
    weight_.add_dims(2);
    weight_.set_raw_data(weight_bytes());
    require_ok(save_arrays({{"input:0", make_array({f32, {2, 2}}, {1, 2, 3, 4})}}, path("x.npz")));
  }

  static std::string weight_bytes() {
    const std::array<float, 2> values = {10, 100};
    return {reinterpret_cast<const char*>(values.data()), sizeof(values)};
  }

  void keep_weight_in(const std::string& location, const std::string& offset = "0") {
    weight_.clear_raw_data();
    weight_.clear_external_data();
    weight_.set_data_location(1);
    for (const auto& [key, value] : {std::pair("location", location), {"offset", offset}}) {
      file::Entry& entry = *weight_.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
  }

  Outcome import(const std::string& flags = "--dim batch=2 -o graph.pb",
                 const std::string& name = "model.onnx") {
    write(name, model_.SerializeAsString());
    return run("plait import " + name + " " + flags);
  }

  void expect_scores(const std::string& inputs = "x.npz") {
    output_of("plait run graph.pb -o out.npz --inputs " + inputs);
    EXPECT_TRUE(is_identical(array_in("out.npz", "scores/0"), make_array({f32, {2}}, {210, 430})));
  }

  file::Model model_;
  file::Graph& graph_ = *model_.mutable_graph();
  file::Tensor& weight_ = *graph_.add_initializer();
};

TEST_F(Import, KeepsNamesAndFixesSizes) {
  ASSERT_TRUE(gives(import(), 0));
  expect_scores();
  EXPECT_TRUE(gives(run("plait import - --dim batch=7 <model.onnx"), 0, {"f32[7,2]"}));
}

TEST_F(Import, KeepsSymbolicSizesWithTheirBounds) {
  EXPECT_TRUE(gives(import(""), 0, {"f32[batch,2]"}));
  ASSERT_TRUE(gives(import("--dim batch=..2 -o graph.pb"), 0));
  expect_scores();
  ASSERT_TRUE(gives(import("--dim batch=3.. -o graph.pb"), 0));
  EXPECT_TRUE(gives(run("plait run graph.pb --inputs x.npz"), 2, {"'batch' is 2"}));
}

TEST_F(Import, AConstantFixesItsSizes) {
  EXPECT_TRUE(gives(import("--const input:0=x.npz --dim batch=1..4"), 0, {"f32[2,2]"}));
  for (const std::string size : {"3", "3..4", "k"}) {
    EXPECT_TRUE(gives(import("--const input:0=x.npz --dim batch=" + size), 2, {"the value 2"}));
  }
}

TEST_F(Import, SaysWhichSizesAreMisspelt) {
  EXPECT_TRUE(gives(import("--dim bach=2"), 2, {"Did you mean 'batch'?"}));
  EXPECT_TRUE(gives(import("--dim batch=-1"), 2, {"such as batch=8"}));
  EXPECT_TRUE(gives(import("--dim batch=1 --dim batch=2"), 2, {"twice"}));
}

TEST_F(Import, ParametersCanBeDifferentiated) {
  ASSERT_TRUE(gives(import("--dim batch=2 --params w.safetensors -o graph.pb"), 0));
  expect_scores("x.npz w.safetensors");

  describe(*graph_.add_node(), "ReduceSum", {"scores/0"}, "total");
  describe(*graph_.add_node(), "Squeeze", {"total"}, "loss");
  graph_.mutable_output(0)->set_name("loss");
  ASSERT_TRUE(gives(import("--dim batch=2 --params w.npz -o graph.pb"), 0));
  output_of("plait rewrite graph.pb -p 'grad(wrt=[params])' | plait run - -i x.npz w.npz -o g.npz");
  EXPECT_TRUE(
      is_identical(array_in("g.npz", "grad.params.fc.weight"), make_array({f32, {2}}, {4, 6})));
}

TEST_F(Import, AValueGivenForAnInputWithAnInitialiserIsUsed) {
  declare(*graph_.add_input(), "fc.weight", kFloat, {"2"});
  require_ok(save_arrays({{"fc.weight", make_array({f32, {2}}, {1, -2})}}, path("other.npz")));
  const auto expect_other_scores = [&](const std::string& inputs) {
    output_of("plait run graph.pb -o out.npz --inputs " + inputs);
    EXPECT_TRUE(is_identical(array_in("out.npz", "scores/0"), make_array({f32, {2}}, {-3, -5})));
  };
  ASSERT_TRUE(gives(import(), 0));
  expect_scores();
  expect_other_scores("x.npz other.npz");
  output_of("plait rewrite graph.pb -p 'simplify | checkpoint' -o graph.pb");
  expect_other_scores("x.npz other.npz");

  ASSERT_TRUE(gives(import("--dim batch=2 --params w.npz -o graph.pb"), 0));
  expect_scores("x.npz w.npz");
  expect_other_scores("x.npz w.npz other.npz");

  ASSERT_TRUE(gives(import("--dim batch=2 --const fc.weight=other.npz -o graph.pb"), 0));
  expect_other_scores("x.npz");
}

TEST_F(Import, AnInitialiserThatGaveAShapeCannotBeReplacedByTheRun) {
  file::Tensor& shape = *graph_.add_initializer();
  shape.set_name("shape");
  shape.set_data_type(kInt64);
  shape.add_dims(2);
  for (const int size : {1, 2}) shape.add_int64_data(size);
  declare(*graph_.add_input(), "shape", kInt64, {"2"});
  describe(*graph_.add_node(), "Reshape", {"scores/0", "shape"}, "y");
  graph_.mutable_output(0)->set_name("y");
  ASSERT_TRUE(gives(import(), 0));
  require_ok(save_arrays({{"s", make_array({i64, {2}}, {2, 1})}}, path("shape.npy")));
  EXPECT_TRUE(gives(run("plait run graph.pb -i x.npz shape.npy"), 2, {"--const shape=FILE"}));
  require_ok(save_arrays({{"s", make_array({i64, {2}}, {1, 2})}}, path("shape.npy")));
  EXPECT_TRUE(gives(run("plait run graph.pb -i x.npz shape.npy"), 0, {"f32[1,2]"}));
}

TEST_F(Import, AShapeFromAnInputNeedsThatFixed) {
  declare(*graph_.add_input(), "shape", kInt64, {"3"});
  describe(*graph_.add_node(), "Reshape", {"scores/0", "shape"}, "y");
  graph_.mutable_output(0)->set_name("y");
  EXPECT_TRUE(gives(import(), 2, {"node 2, Reshape", "--const shape=FILE.npy"}));
  require_ok(save_arrays({{"s", make_array({i64, {3}}, {1, -1, 1})}}, path("s.npy")));
  EXPECT_TRUE(gives(import("--dim batch=2 --const shape=s.npy"), 0, {"f32[1,2,1]"}));
}

TEST_F(Import, ListsAllThatItLacksInOneError) {
  describe(*graph_.add_node(), "NonZero", {"scores/0"}, "a");
  describe(*graph_.add_node(), "NonZero", {"scores/0"}, "b");
  describe(*graph_.add_node(), "Gelu", {"scores/0"}, "c");
  graph_.mutable_node(3)->set_domain("com.example");
  weight_.set_data_type(kUint16);
  EXPECT_TRUE(gives(import(), 2, {"NonZero (2 nodes)", "com.example.Gelu", "uint16", "fc.weight"}));
  EXPECT_TRUE(gives(run("test -e graph.pb"), 1));
}

TEST_F(Import, RefusesWhatMayHaveAMeaningItDoesNotKnow) {
  graph_.mutable_node(0)->add_attribute()->set_name("transposed");
  EXPECT_TRUE(gives(import(), 2, {"MatMul", "\"transposed\" is not supported"}));
  model_.mutable_opset_import(0)->set_version(999);
  EXPECT_TRUE(gives(import(), 2, {"opset 999"}));
}

TEST_F(Import, ReadsExternalDataInTheModelsFolder) {
  output_of("mkdir -p inner/data");
  write("inner/data/w", "pad" + weight_bytes());
  keep_weight_in("data/w", "3");
  ASSERT_TRUE(gives(import("--dim batch=2 -o graph.pb", "inner/model.onnx"), 0));
  expect_scores();

  // A download cache keeps both files in one folder, and links to them from another.
  output_of(
      "rm graph.pb && mkdir blobs && mv inner/model.onnx blobs/1 && mv inner/data/w blobs/2 && "
      "ln -s ../blobs/1 inner/model.onnx && ln -s ../../blobs/2 inner/data/w && "
      "plait import inner/model.onnx --dim batch=2 -o graph.pb");
  expect_scores();

  // It may link either of them on, to a store that its repositories share.
  output_of("mkdir -p hub/repo hub/blobs/a hub/blobs/b && mv inner blobs hub/repo");
  for (const char* link_on : {"mv blobs/2 ../blobs/b/2 && ln -s ../../blobs/b/2 blobs/2",
                              "mv blobs/1 ../blobs/a/1 && ln -s ../../blobs/a/1 blobs/1"}) {
    output_of("rm graph.pb && cd hub/repo && " + std::string(link_on) +
              " && plait import inner/model.onnx --dim batch=2 -o ../../graph.pb");
    expect_scores();
  }
}

TEST_F(Import, ReadsNoExternalDataElsewhere) {
  write("w", weight_bytes());
  output_of("mkdir inner && ln -s ../w inner/link && ln -s .. inner/up");
  for (const std::string& location : Names{"../w", path("w"), "link", "up/w", "none/../../w"}) {
    keep_weight_in(location);
    EXPECT_TRUE(gives(import("--dim batch=2", "inner/model.onnx"), 2, {"the model's own folder"}))
        << location;
  }
  keep_weight_in("w");
  write("model.onnx", model_.SerializeAsString());
  EXPECT_TRUE(gives(run("plait import - --dim batch=2 <model.onnx"), 2, {"read from a file"}));
}

TEST_F(Import, ReportsExternalDataThatIsMissingOrShort) {
  keep_weight_in("w", "1");
  EXPECT_TRUE(gives(import(), 2, {"fc.weight", "No such file"}));
  write("w", weight_bytes());
  EXPECT_TRUE(gives(import(), 2, {"8 bytes from offset 1", "only 8"}));
  write("w", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(gives(import(), 2, {"Git LFS pointer"}));
}

TEST_F(Import, NeverWritesOverTheModel) {
  write("w.npz", weight_bytes());
  keep_weight_in("w.npz");
  EXPECT_TRUE(gives(import("--dim batch=2 -o ./model.onnx"), 2, {"is for an ONNX model"}));
  output_of("ln -s w.npz link");
  EXPECT_TRUE(gives(import("--dim batch=2 -o link"), 2, {"a file of the model"}));
  EXPECT_TRUE(gives(import("--dim batch=2 --params w.npz"), 2, {"a file of the model"}));
  EXPECT_TRUE(gives(import("--dim batch=2 --params - -o -"), 2, {"are both"}));
  EXPECT_EQ(read("w.npz"), weight_bytes());
}

TEST_F(Import, SaysWhatAFileIsInstead) {
  const std::string bytes = model_.SerializeAsString();
  for (const auto& [content, message] : std::map<std::string, std::string>{
           {"", "empty"},
           {bytes.substr(0, bytes.size() / 2), "cut short"},
           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
           {read("model.pb"), "not a binary ONNX model"}}) {
    write("bad.onnx", content);
    EXPECT_TRUE(gives(run("plait import bad.onnx"), 2, {"bad.onnx", message}));
  }
}

TEST_F(Import, StopsAFunctionThatCallsItself) {
  file::Function& function = *model_.add_functions();
  function.set_name("Again");
  function.add_input("a");
  function.add_output("b");
  describe(*function.add_node(), "Again", {"a"}, "b");
  describe(*graph_.add_node(), "Again", {"scores/0"}, "y");
  EXPECT_TRUE(gives(import(), 2, {"Does a function call itself?"}));
}

TEST_F(Import, GivesALoopTheSimplestFormThatFits) {
  const std::string samples = std::filesystem::absolute("tests/onnx/samples/");
  EXPECT_TRUE(gives(run("plait import " + samples + "loop_with_a_known_count.onnx"), 0, {"scan("}));
  EXPECT_TRUE(
      gives(run("plait import " + samples + "loop_that_grows.onnx"), 0, {"f32[4] = concat"}));
}

}  // namespace
}  // namespace plait::test
