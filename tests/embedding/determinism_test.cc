// The same bits on every run, in every process, and after a save.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>

#include "plait/exec/plan/lower/rules.h"
#include "plait/exec/plan/plan.h"
#include "plait/plait.h"
#include "plait/tests/embedding/new_process.h"
#include "plait/tests/embedding/training.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

// A new process finds its parent's.
std::string shared_folder() {
  constexpr char kVariable[] = "PLAIT_TEST_SHARED_FOLDER";
  if (std::getenv(kVariable) == nullptr) {
    std::string folder = ::testing::TempDir() + "plait.XXXXXX";
    setenv(kVariable, mkdtemp(folder.data()), 1);
  }
  std::filesystem::create_directories(std::getenv(kVariable));
  return std::getenv(kVariable);
}

class Determinism : public BackendTest {
 protected:
  // On a GPU, large enough for atomic additions to race.
  static Model model() {
    if (device() == cpu()) return {.batch = 8, .tokens = 32, .width = 32, .mixes_tokens = true};
    return {.batch = 16, .tokens = 512, .width = 128, .mixes_tokens = true};
  }
  static CompileOptions options() {
    return donating_state({.device = device(), .deterministic = true});
  }
};
INSTANTIATE_TEST_SUITE_P(On, Determinism, ::testing::Values(cpu(), cuda()), backend_test_name);

TEST_P(Determinism, EveryRunGivesTheSameBits) {
  const Graph graph = training_step(model());
  const auto bits_with = [&](const CompileOptions& variant) {
    return bytes_of(
        train(value_of(compile(graph, variant)), model(), initial_state(model()), 0, 4));
  };
  const auto expected = bits_with(options());
  CompileOptions variant = options();
  for (const int threads : {1, 2, 5}) {
    variant.threads = threads;
    variant.use_cuda_graphs = threads != 2;
    EXPECT_TRUE(bits_with(variant) == expected);
  }
}

TEST_P(Determinism, ItsResultIsTheOrdinaryOne) {
  const Graph graph = training_step(model());
  const Arrays inputs = concatenated(initial_state(model()), batch_for(model(), 0));
  const Arrays expected = run_graph(graph, inputs);
  const Arrays actual = test::run_graph(graph, inputs, {.device = device(), .deterministic = true});
  int gradients = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    // After one step, the first moment is a multiple of the gradient.
    if (graph.outputs()[i].name.find("exp_avg.") == std::string::npos) continue;
    ++gradients;
    EXPECT_TRUE(is_close(actual[i], expected[i], {.computed_in = bf16})) << graph.outputs()[i].name;
  }
  EXPECT_EQ(gradients, 4);
}

TEST_P(Determinism, AnotherProcessResumesBitForBit) {
  const std::string folder = shared_folder();
  in_new_process([&] {
    const Graph graph = training_step(model());
    const Arrays state =
        train(value_of(compile(graph, options())), model(), initial_state(model()), 0, 3);
    std::map<std::string, Array> named;
    for (size_t i = 0; i < state.size(); ++i) named[graph.inputs()[i].name] = state[i];
    require_ok(save(graph, folder + "/step.pb"));
    require_ok(save_arrays(named, folder + "/state.safetensors"));
  });
  const Program resumed = value_of(compile(value_of(load(folder + "/step.pb")), options()));
  const auto saved = value_of(load_arrays(folder + "/state.safetensors"));
  std::filesystem::remove_all(folder);
  Arrays state;
  for (size_t i = 0; i < saved.size(); ++i) state.push_back(saved.at(resumed.inputs()[i].name));

  const Program unbroken = value_of(compile(training_step(model()), options()));
  EXPECT_TRUE(bytes_of(train(resumed, model(), state, 3, 6)) ==
              bytes_of(train(unbroken, model(), initial_state(model()), 0, 6)));
}

struct Scatter {
  DType dtype;
  Shape target;
  int64_t axis;
  Shape indices;
  Shape updates;

  Arrays inputs() const {
    return {random_array({dtype, target}, 1),
            random_array({i32, indices}, 2, 0, static_cast<double>(target[axis])),
            random_array({dtype, updates}, 3)};
  }
  Graph graph() const {
    const Arrays x = inputs();
    return value_of(capture([&](const Tensor& a, const Tensor& at,
                                const Tensor& b) { return scatter_add(a, axis, at, b); },
                            x[0], x[1], x[2]));
  }
};

std::vector<Scatter> scatters() {
  return {{f32, {7, 5}, 0, {37, 1}, {37, 5}},                   // rows of a table
          {f32, {3, 4}, 1, {3, 9}, {3, 9}},                     // an index for each element
          {f64, {1}, 0, {300}, {300}},                          // all in one place
          {bf16, {1, 2, 3, 1}, 2, {4, 1, 2, 3}, {4, 2, 2, 3}},  // a broadcast target
          {f16, {1, 6}, 1, {8, 1}, {8, 1}},                     // they meet only through that
          {f32, {4, 6}, 1, {4, 1}, {4, 1}},                     // they never meet
          {f32, {4, 6}, 1, {4, 0}, {4, 0}}};
}

TEST_P(Determinism, OrderedScattersMatchTheReference) {
  for (const Scatter& scatter : scatters()) {
    const Graph graph = scatter.graph();
    const CompileOptions on_cuda = {.device = cuda(), .deterministic = true};
    // The CPU runs the ops that CUDA would be given.
    const Arrays actual =
        device() == cuda()
            ? test::run_graph(graph, scatter.inputs(), on_cuda)
            : run_graph(Graph(internal::replace_nodes(graph.data(), internal::ordered_scatter)),
                        scatter.inputs());
    EXPECT_TRUE(is_close(actual, run_reference(graph, scatter.inputs())))
        << to_string(scatter.inputs()[2].type());
  }
}

TEST(OrderedScatters, NoElementGetsTwoUpdatesThatCount) {
  const auto count_updates = [](const internal::Node& node, const internal::Replayer& values) {
    if (node.op != internal::Op::scatter_add) return std::vector<Tensor>();
    const std::vector<Tensor> x = values.tensors_of(node.operands);
    return std::vector{scatter_add(zeros_like(x[0]), node.attributes.integer("axis"), x[1],
                                   cast(x[2] != 0, x[2].dtype()))};
  };
  for (const Scatter& scatter : scatters()) {
    const Graph counting(internal::replace_nodes(
        internal::replace_nodes(scatter.graph().data(), internal::ordered_scatter), count_updates));
    EXPECT_EQ(largest_finite(run_reference(counting, scatter.inputs())[0]),
              scatter.updates.back() == 0 ? 0 : 1);
  }
}

TEST(DeterministicPlan, LeavesOnlyTheForwardPassOfAttentionToCudnn) {
  const Graph graph = training_step({.mixes_tokens = true});
  const auto count_attentions = [&](bool deterministic) {
    const internal::Plan plan = internal::make_plan(
        graph,
        internal::plan_options_for(graph, {.device = cuda(), .deterministic = deterministic}));
    return std::ranges::count_if(plan.steps, [](const internal::Step& step) {
      return step.as<internal::Attention>() != nullptr;
    });
  };
  EXPECT_EQ(count_attentions(false), 2);
  EXPECT_EQ(count_attentions(true), 1);
}

}  // namespace
}  // namespace plait::test
