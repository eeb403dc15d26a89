// Checks that the case tests share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <source_location>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "plait/plait.h"
#include "plait/tests/support/arrays.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"
#include "plait/tests/support/status.h"

namespace plait::test {

using internal::Op;
using DTypes = std::vector<DType>;
using Tensors = std::vector<Tensor>;

inline Array floats(const Shape& shape, const std::vector<double>& values) {
  return make_array({f32, shape}, values);
}

// Whether `actual` has `type` and exactly these values.
::testing::AssertionResult holds(const Array& actual, const TensorType& type,
                                 const std::vector<double>& values);

// `capture` with the arguments in one vector. Unlike `capture`, it is compiled only once.
using Function = std::function<Tensor(const Tensors&)>;
Graph graph_of(const Function& fn, const std::vector<TensorType>& types);

// What becomes of a capture that runs `body`.
absl::Status status_of_tracing(const std::function<void()>& body);

// As `fails_with`, and the message must begin with the caller's file and line.
::testing::AssertionResult fails_here(
    const absl::Status& status, const std::vector<std::string_view>& parts,
    std::source_location location = std::source_location::current());

// Saves `graph` to a file whose name ends in `suffix`, and loads it again.
Graph saved_and_loaded(const Graph& graph, const std::string& suffix = ".pb",
                       const SaveOptions& options = {});

// Runs each test on every back end under both numerics modes.
class BackendAndNumericsTest : public ::testing::TestWithParam<std::tuple<Device, Numerics>> {
 public:
  static std::string name_of(const ::testing::TestParamInfo<ParamType>& info);

 protected:
  void SetUp() override { require_device(options().device); }

  static CompileOptions options() {
    return {.device = std::get<Device>(GetParam()), .numerics = std::get<Numerics>(GetParam())};
  }

  template <class Fn, class... Inputs>
  static Arrays run(const Fn& fn, const Inputs&... inputs) {
    return run_graph(value_of(capture(fn, inputs...)), {inputs...}, options());
  }
};

}  // namespace plait::test

#define PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(suite)                        \
  INSTANTIATE_TEST_SUITE_P(                                                      \
      On, suite,                                                                 \
      ::testing::Combine(::testing::ValuesIn(all_backends()),                    \
                         ::testing::Values(Numerics::exact, Numerics::relaxed)), \
      suite::name_of)

// Tracing `expression` must fail with this file and line, and with each of the other arguments.
#define EXPECT_REJECTED(expression, ...) \
  EXPECT_TRUE(fails_here(status_of_tracing([&] { (void)(expression); }), {__VA_ARGS__}))
