// The generated CUDA source gives the reference's results, on a machine without a GPU.
#include <gtest/gtest.h>

#include <array>
#include <limits>

#include "absl/strings/match.h"
#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/plan/plan.h"
#include "plait/graph/core/fail.h"
#include "plait/plait.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/plan/simulator.h"
#include "plait/tests/support/agreement.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;

Arrays emulate_graph(const Graph& graph, const Arrays& inputs) {
  return emulate(internal::make_plan(graph, {.target = internal::kH100}), inputs);
}

// Starting the compiler costs more than a small kernel does, so samples go in groups.
constexpr int kGroups = 12;
class EmulatedSamples : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Group, EmulatedSamples, ::testing::Range(0, kGroups));

TEST_P(EmulatedSamples, AgreeWithTheReference) {
  constexpr std::array kTypes = {f32, bf16, f64, f16, f32};
  const Samples samples = small_samples();
  Trials trials;
  for (size_t i = GetParam(); i < samples.size(); i += kGroups) {
    if (samples[i].has_custom_call()) continue;
    trials.push_back(trial_of(in_dtype(samples[i], kTypes[i % kTypes.size()])));
    trials.push_back(trial_of(derivative_of(samples[i])));
  }
  const Trial all = joined(trials);
  const Arrays results = emulate_graph(all.graph, all.inputs);
  auto next = results.begin();
  for (const Trial& trial : trials) {
    const Arrays expected = run_reference(trial.graph, trial.inputs);
    const Arrays actual(next, next + std::ssize(expected));
    next += std::ssize(expected);
    EXPECT_TRUE(agrees(actual, expected, trial.graph, trial.inputs)) << trial.name;
  }
}

// Sizes that take each schedule, and fill no block. Small integers make every sum exact.
class EmulatedShapes : public ::testing::TestWithParam<TensorType> {};
INSTANTIATE_TEST_SUITE_P(Of, EmulatedShapes,
                         ::testing::Values(TensorType{f32, {37, 1000}}, TensorType{f32, {1031, 12}},
                                           TensorType{bf16, {264, 200}},
                                           TensorType{f16, {3, 20011}}, TensorType{f64, {4100, 33}},
                                           TensorType{i32, {70, 516}}));

TEST_P(EmulatedShapes, ReduceAndMoveEveryElementOnce) {
  const TensorType& type = GetParam();
  const Arrays inputs = {converted(random_array({i32, type.shape}, 1, -3, 4), type.dtype),
                         random_array({i64, {101}}, 2, 0, static_cast<double>(type.shape[0]))};
  using Function = std::function<Tensor(const Tensor&, const Tensor&)>;
  const std::vector<Function> functions = {
      [](const Tensor& x, const Tensor&) { return sum(x, 0); },
      [](const Tensor& x, const Tensor&) { return sum(x, 1); },
      [](const Tensor& x, const Tensor&) { return x - amax(x + sum(x, 1, true), 1, true); },
      [](const Tensor& x, const Tensor&) { return x * amin(x, 0, true) + 1; },
      [](const Tensor& x, const Tensor&) { return swap_axes(x, 0, 1) * 2; },
      [](const Tensor& x, const Tensor&) {
        return pad(flip(slice(x, 1, 1), 0), {{1, 2}, {3, 0}}, 7);
      },
      [](const Tensor& x, const Tensor&) { return slice(x, 1, 1, x.size(1) - 3) * 2; },
      [](const Tensor& x, const Tensor& ids) {  // All updates are alike, and meet.
        const Tensor places = broadcast_to(slice(ids, 0, 0, 1), {40'000});
        return scatter_add(cast(select(x, 1, 0), f32), 0, places, ones({40'000}, f32));
      },
      [](const Tensor& x, const Tensor& ids) {
        return scatter_add(x, 0, unsqueeze(flip(ids, 0), 1), take(x, 0, ids));
      }};
  Trials trials;
  for (const Function& fn : functions) {
    trials.push_back({"", value_of(capture(fn, inputs[0], inputs[1])), inputs});
  }
  const Trial all = joined(trials);
  EXPECT_TRUE(
      is_identical(emulate_graph(all.graph, all.inputs), run_reference(all.graph, all.inputs)));
}

TEST(EmulatedKernel, ReportsAnIndexJustOutOfRange) {
  const auto fn = [](const Tensor& x, const Tensor& ids) { return take(x, 0, ids); };
  const Array table = random_array({f32, {5, 3}}, 1);
  for (const int index : {-1, 5}) {
    const Array ids = make_array({i32, {3}}, {0, static_cast<double>(index), 4});
    const Graph graph = value_of(capture(fn, table, ids));
    EXPECT_TRUE(fails_with(internal::guarded([&] { emulate_graph(graph, {table, ids}); }),
                           {"but is " + std::to_string(index)}));
  }
}

// Too large to run here.
TEST(KernelSource, CountsIn64BitsWhere31AreTooFew) {
  const auto counts_in_64_bits = [](const Shape& shape) {
    const auto fn = [](const Tensor& x) { return slice(x, 1, 0, 2) + 1; };
    const Graph graph = value_of(capture(fn, TensorType{u8, shape}));
    const internal::Plan plan = internal::make_plan(graph, {.target = internal::kH100});
    return absl::StrContains(internal::generate_cuda_source(plan).modules.at(0), "typedef i64 I;");
  };
  EXPECT_FALSE(counts_in_64_bits({1000, 2'000'000}));
  EXPECT_TRUE(counts_in_64_bits({1100, 2'000'000}));
  EXPECT_TRUE(counts_in_64_bits({(int64_t{1} << 30) - 1, 2}));
}

// Casts and divisions whose meaning C++ leaves open.
TEST(EmulatedKernel, KeepsToTheEdgesOfEachType) {
  const auto fn = [](const Tensor& x, const Tensor& a, const Tensor& b) {
    Tensors results = {floor_divide(a, b), remainder(a, b)};
    for (const DType dtype : {f32, f16, bf16, i64, i32, i16, i8, u32, u8, boolean}) {
      results.push_back(cast(x, dtype));
    }
    return results;
  };
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const Arrays inputs = {make_array({f64, {9}}, {nan, 1e300, -1e300, 255.5, 256, -0.5, 3e9,
                                                 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-11 + 0x1p-40}),
                         make_array({i32, {6}}, {-0x1p31, 7, -7, 7, -7, 6}),
                         make_array({i32, {6}}, {-1, 2, 2, -2, 0, -3})};
  const Graph graph = value_of(capture(fn, inputs[0], inputs[1], inputs[2]));
  EXPECT_TRUE(is_identical(emulate_graph(graph, inputs), run_reference(graph, inputs)));
}

}  // namespace
}  // namespace plait::test
