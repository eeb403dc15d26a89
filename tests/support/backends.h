// Running one test on every back end:
//
//   class Relu : public BackendTest {};
//   TEST_P(Relu, DropsNegatives) {
//     const Array x = make_array({f32, {2}}, {-1, 2});
//     const Arrays y = run([](const Tensor& t) { return relu(t); }, x);
//     EXPECT_TRUE(is_identical(y[0], make_array({f32, {2}}, {0, 2})));
//   }
//   PLAIT_INSTANTIATE_ON_BACKENDS(Relu);
#pragma once

#include <gtest/gtest.h>

#include <iosfwd>
#include <string>
#include <vector>

#include "plait/exec/options.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/status.h"
#include "plait/trace/capture.h"

namespace plait {
void PrintTo(const Device& device, std::ostream* out);
}  // namespace plait

namespace plait::test {

std::vector<Device> all_backends();
std::string backend_name(Device device);  // "reference", "cpu" or "cuda"

// For SetUp: skips the test if `device` is missing, or fails it if PLAIT_REQUIRE_GPU=1.
void require_device(Device device);

// Compiles and runs `graph`, and returns its outputs on the CPU. Throws on failure.
Arrays run_graph(const Graph& graph, const Arrays& inputs, const CompileOptions& options);

inline Arrays run_reference(const Graph& graph, const Arrays& inputs) {
  return run_graph(graph, inputs, {.device = reference()});
}

// Captures `fn` for `arguments`, which are trees of Arrays, and returns the leaves of its result.
template <class Fn, class... Trees>
Arrays run_on(Device device, const Fn& fn, const Trees&... arguments) {
  internal::Leaves<Array> inputs;
  (inputs.add(arguments, ""), ...);
  return run_graph(value_of(capture(fn, arguments...)), inputs.values, {.device = device});
}

class BackendTest : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override { require_device(device()); }

  static Device device() { return GetParam(); }

  static Arrays run_graph(const Graph& graph, const Arrays& inputs) {
    return test::run_graph(graph, inputs, {.device = device()});
  }

  template <class Fn, class... Trees>
  static Arrays run(const Fn& fn, const Trees&... arguments) {
    return run_on(device(), fn, arguments...);
  }
};

std::string backend_test_name(const ::testing::TestParamInfo<Device>& info);

}  // namespace plait::test

// Names the tests "On/Suite.Test/cuda" and so on.
#define PLAIT_INSTANTIATE_ON_BACKENDS(suite)                                              \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::ValuesIn(::plait::test::all_backends()), \
                           ::plait::test::backend_test_name)
