// Users' structs as trees, named results, and trees in files.
#include <gtest/gtest.h>

#include <filesystem>

#include "plait/plait.h"
#include "plait/tests/support/backends.h"

namespace plait::test {
namespace {

using Numbers = std::vector<double>;
using Names = std::vector<std::string>;

template <class T = Tensor>
struct Line {
  T slope, offset;
  PLAIT_TREE(offset, slope);  // The order is free.
};

template <class T = Tensor>
struct Chain {
  std::vector<Line<T>> lines;
  T scale;
  PLAIT_TREE(lines, scale);
};

Array number(double value) { return make_array({f32, {}}, {value}); }

Chain<Array> make_chain() { return {{{number(2), number(3)}, {number(5), number(7)}}, number(10)}; }

Tensor evaluate(const Chain<>& chain, Tensor x) {
  for (const Line<>& line : chain.lines) x = line.slope * x + line.offset;
  return chain.scale * x;
}

template <class Tree>
Numbers numbers_in(const Tree& tree) {
  Numbers numbers;
  for (const Array& leaf : tree_leaves<Array>(tree)) numbers.push_back(values_of(leaf).at(0));
  return numbers;
}

Names names_in(const std::vector<NamedType>& values) {
  Names names;
  for (const NamedType& value : values) names.push_back(value.name);
  return names;
}

// Each of these slips gets one short compile error.
using internal::jit_misuse;
using internal::Misuse;
using internal::transform_misuse;
using Evaluate = decltype(&evaluate);
static_assert(jit_misuse<Evaluate, Chain<Array>, double>() == Misuse::none);
static_assert(jit_misuse<Evaluate, Array, Chain<Array>>() == Misuse::wrong_arguments);
static_assert(jit_misuse<Evaluate, Chain<>, Array>() == Misuse::wrong_arguments);
static_assert(jit_misuse<Evaluate, Chain<Array>, std::string>() == Misuse::not_a_tree);
static_assert(jit_misuse<Evaluate, Chain<absl::StatusOr<Array>>, Array>() == Misuse::status_or);
static_assert(transform_misuse<Evaluate, Chain<>>() == Misuse::wrong_arguments);
static_assert(transform_misuse<Evaluate, Chain<Array>, Array>() == Misuse::arrays_in_transform);

class Trees : public BackendTest {};

TEST_P(Trees, StructsPassThroughJitAndGrad) {
  const auto gradient = jit(grad(evaluate), {.device = device()});
  Chain<Array> chain = make_chain();
  const Chain<Array> grads = value_of(gradient(chain, 4.0));
  EXPECT_EQ(values_of(grads.lines[0].slope), Numbers{200});
  EXPECT_EQ(numbers_in(grads), (Numbers{50, 200, 10, 110, 62}));
  chain.lines.pop_back();
  EXPECT_EQ(numbers_in(value_of(gradient(chain, 4.0))), (Numbers{10, 40, 11}));
}

TEST_P(Trees, StructsPassThroughVmapAndOptimizers) {
  const auto step = [](const Chain<>& chain, const Tensor& xs) {
    const Chain<> each = vmap(grad(evaluate), {.in_axes = {none, 0}})(chain, xs);
    const Chain<> total = tree_map([](const Tensor& g) { return sum(g); }, each);
    return Sgd().update(chain, total, {}, full({}, 0.5)).first;
  };
  EXPECT_EQ(numbers_in(run(step, make_chain(), make_array({f32, {2}}, {4, 0}))),
            (Numbers{-47, -98, -3, -65, -32}));
}

TEST_P(Trees, ACloneOutlastsDonation) {
  const auto step =
      jit([](const Tensor& x) { return x + 1; }, {.device = device(), .donate = {{"arg0", "out"}}});
  const Array second = value_of(step(number(1)));
  const Array best = value_of(second.clone());
  EXPECT_EQ(values_of(value_of(step(second))), Numbers{3});
  EXPECT_EQ(values_of(best), Numbers{2});
  EXPECT_TRUE(fails_with(second.clone().status(), {"donated"}));
}

TEST_P(Trees, NamedResultsFeedTheNextRun) {
  const auto step = [](const Line<>& line) {
    return std::pair(named("line", Line<>{line.slope * 2, line.offset + 1}), line.slope);
  };
  const auto start = named("line", make_chain().lines[0]);
  const Graph graph = value_of(capture(step, start));
  EXPECT_EQ(names_in(graph.outputs()), (Names{"line.offset", "line.slope", "out.1"}));
  const Program program = value_of(compile(graph, {.device = device()}));
  auto arrays = value_of(flatten_by_name("line", start.tree));
  for (int i = 0; i < 2; ++i) {
    arrays = value_of(run_by_name(program, arrays));
    arrays.erase("out.1");
  }
  EXPECT_EQ(numbers_in(arrays), (Numbers{5, 8}));
}

TEST_P(Trees, NamesPassThroughTransformsAndJit) {
  const auto twice = [](const Tensor& x) { return std::pair(named("y", x * 2), x); };
  const auto step =
      jit(vmap(twice, {.out_axes = {0, 0}}), {.device = device(), .donate = {{"arg0", "y"}}});
  const Named<Array> y = value_of(step(make_array({f32, {2}}, {1, 2}))).first;
  EXPECT_EQ(y.name, "y");
  EXPECT_EQ(values_of(y.tree), (Numbers{2, 4}));
}

PLAIT_INSTANTIATE_ON_BACKENDS(Trees);

TEST(TreeNames, FieldsNameTheInputs) {
  const Graph graph = value_of(capture(evaluate, make_chain(), named("x", number(0))));
  EXPECT_EQ(names_in(graph.inputs()),
            (Names{"arg0.lines.0.offset", "arg0.lines.0.slope", "arg0.lines.1.offset",
                   "arg0.lines.1.slope", "arg0.scale", "x"}));
}

TEST(TreeNames, TwoResultsMayNotShareOne) {
  const auto both = [](const Tensor& x) { return std::pair(named("y", x), named("y", -x)); };
  EXPECT_TRUE(fails_with(capture(both, number(1)).status(), {"'y'"}));
}

TEST(TreeMap, TakesAnyNumberOfTreesOfAnyLeaf) {
  Chain<Array> chain = make_chain();
  const auto types = tree_map([](const Array& a) { return a.type(); }, chain);
  const auto ones = tree_map([](const TensorType& type) { return filled_array(type, 1); }, types);
  const auto less = [](const Array& a, const TensorType& type, const Array& b) {
    return filled_array(type, values_of(a)[0] - values_of(b)[0]);
  };
  EXPECT_EQ(numbers_in(tree_map(less, chain, types, ones)), (Numbers{2, 1, 6, 4, 9}));
  chain.lines.pop_back();
  EXPECT_THROW(tree_map(less, chain, types, ones), Error);
}

class TreeFiles : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  const std::string path_ = ::testing::TempDir() + "/tree.safetensors";
  const FileMetadata notes_ = {{"step", "12"}, {"note", "\"é\"\n"}};
};

TEST_F(TreeFiles, KeepArraysAndMetadata) {
  require_ok(save_tree(make_chain(), path_, notes_));
  const auto types = tree_map([](const Array& a) { return a.type(); }, make_chain());
  const auto [chain, metadata] = value_of(load_tree(types, path_));
  EXPECT_EQ(numbers_in(chain), (Numbers{3, 2, 7, 5, 10}));
  EXPECT_EQ(metadata, notes_);
  EXPECT_EQ(values_of(value_of(load_arrays(path_)).at("lines.1.slope")), Numbers{5});
}

TEST_F(TreeFiles, TakeNamesAndALoneArray) {
  const auto tree = std::pair(named("w", number(1)), number(2));
  require_ok(save_tree(tree, path_));
  EXPECT_EQ(values_of(value_of(load_arrays(path_)).at("w")), Numbers{1});
  EXPECT_EQ(numbers_in(value_of(load_tree(tree, path_)).tree), (Numbers{1, 2}));
  require_ok(save_tree(number(3), path_));
  EXPECT_EQ(values_of(value_of(load_tree(number(0), path_)).tree), Numbers{3});
}

TEST_F(TreeFiles, RefuseAnotherTree) {
  Chain<Array> chain = make_chain();
  EXPECT_TRUE(absl::IsNotFound(load_tree(chain, path_).status()));
  require_ok(save_tree(chain, path_));
  chain.lines.pop_back();
  EXPECT_TRUE(fails_with(load_tree(chain, path_).status(), {"no place", "lines.1.offset"}));
  chain.lines.resize(3, chain.lines[0]);
  EXPECT_TRUE(fails_with(load_tree(chain, path_).status(), {"no array", "lines.2.offset"}));
  chain = make_chain();
  chain.scale = make_array({f64, {}}, {1});
  EXPECT_TRUE(fails_with(load_tree(chain, path_).status(), {"'scale' must be f64[]"}));
}

TEST_F(TreeFiles, AFailedSaveKeepsTheOldFile) {
  require_ok(save_tree(number(1), path_, notes_));
  EXPECT_TRUE(fails_with(save_tree(number(2), path_, {{"step", "\xff"}}), {"UTF-8"}));
  EXPECT_TRUE(fails_with(save_tree(number(2), path_ + ".npz", notes_), {"only .safetensors"}));
  EXPECT_EQ(value_of(load_tree(number(0), path_)).metadata, notes_);
}

}  // namespace
}  // namespace plait::test
