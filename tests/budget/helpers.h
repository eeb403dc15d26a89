#pragma once

#include <cstdint>
#include <string>

#include "gmock/gmock.h"
#include "plait/plait.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {

// A graph, with inputs for it.
struct Case {
  Graph graph;
  Arrays inputs;
};

template <class Fn, class... Trees>
Case case_of(const Fn& fn, const Trees&... arguments) {
  internal::Leaves<Array> inputs;
  (inputs.add(arguments, ""), ...);
  return {value_of(capture(fn, arguments...)), inputs.values};
}

// Weights that keep activations near 1.
Arrays square_weights(int count, int64_t width);
Tensor tanh_layers(const std::vector<Tensor>& weights, Tensor x);

int64_t peak_of(const Graph& graph, const CompileOptions& options);
std::string report_of(const Graph& graph, const CompileOptions& options);
// What the error of a budget of one byte asks for.
int64_t least_budget(const Graph& graph, CompileOptions options);
// With a budget that leaves the intermediate values this share of their usual memory.
CompileOptions with_share(double share, const Graph& graph, CompileOptions options);

// On the CPU and on CUDA, since the reference has no plan.
class BudgetTest : public BackendTest {
 protected:
  static CompileOptions only_chunking() {
    return {.device = device(), .disable = {"rematerialization"}};
  }
  static CompileOptions only_recomputing() { return {.device = device(), .disable = {"chunking"}}; }

  // That the plan keeps to the budget of `options`, and gives what it does without one.
  static void expect_same_within_budget(const Case& given, const CompileOptions& options,
                                        const Closeness& closeness = {});
  // The same for each budget from half of the usual memory down to the least, with chunks alone.
  static void expect_same_in_chunks(const Case& given, const Closeness& closeness = {});
};

#define PLAIT_INSTANTIATE_ON_PLANNERS(suite) \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::Values(cpu(), cuda()), backend_test_name)

}  // namespace plait::test
