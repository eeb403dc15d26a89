// Faults in tracing, fusion, replay and serialisation that users have reported against PyTorch, JAX
// and MLX, each cut down to an input whose result can be worked out by hand. The prefix of a test's
// name is only a label by which to refer to it.
#include <cmath>
#include <limits>
#include <thread>

#include "plait/tests/cases/checks.h"
#include "plait/tests/support/cuda_kernels.h"

namespace plait::test {
namespace {

using Unary = std::function<Tensor(const Tensor&)>;
using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

class ReportedExecution : public BackendAndNumericsTest {
 protected:
  template <class Fn, class... Inputs>
  static Program compiled(const Fn& fn, const Inputs&... inputs) {
    return value_of(compile(value_of(capture(fn, inputs...)), options()));
  }
};

Array first_output(const Program& program, const Arrays& inputs) {
  return value_of(program.run(inputs))[0];
}

// Returns a matrix without negative elements unchanged, in enough steps that the CUDA back end
// replays them as a CUDA graph.
Tensor in_many_steps(Tensor x) {
  const Tensor columns = iota(x.size(1));
  const Tensor identity = cast(unsqueeze(columns, 1) == columns, f32);
  for (int step = 0; step < 4; ++step) x = abs(matmul(x, identity));
  return x;
}

TEST_P(ReportedExecution, R24_HalfTypesAreSummedInFloat32) {
  const Unary total = [](const Tensor& x) { return sum(x); };
  const Array cancelling = make_array({f16, {6}}, {30000, 30000, 30000, -30000, -30000, -30000});
  EXPECT_TRUE(holds(run(total, cancelling)[0], {f16, {}}, {0}));
  for (const int64_t axis : {0, 1}) {
    const Unary along = [&](const Tensor& x) { return sum(x, axis); };
    const Shape shape = axis == 0 ? Shape{4096, 2} : Shape{2, 4096};
    EXPECT_TRUE(holds(run(along, filled_array({f16, shape}, 1))[0], {f16, {2}}, {4096, 4096}));
  }
  const Unary length = [](const Tensor& x) { return norm2(x); };
  EXPECT_TRUE(holds(run(length, make_array({f16, {2}}, {300, 400}))[0], {f16, {}}, {500}));
  const Unary average = [](const Tensor& x) { return mean(x); };
  EXPECT_TRUE(holds(run(average, filled_array({bf16, {100000}}, 1))[0], {bf16, {}}, {1}));
}

TEST_P(ReportedExecution, R27_ReplayReadsACounterThatIsFedBack) {
  const auto step = [](const Tensor& x, const Tensor& counter) {
    return std::pair(in_many_steps(x + counter), counter + 1);
  };
  const Array x = filled_array({f32, {8, 8}}, 0.5);
  const Graph graph = value_of(capture(step, x, TensorType{i64, {}}));
  for (const bool use_cuda_graphs : {true, false}) {
    CompileOptions chosen = options();
    chosen.use_cuda_graphs = use_cuda_graphs;
    const Program program = value_of(compile(graph, chosen));
    for (const auto& [start, runs] : {std::pair(1, 4), std::pair(100, 1), std::pair(1, 4)}) {
      Array counter = filled_array({i64, {}}, start);
      for (int i = 0; i < runs; ++i) {
        const Arrays outputs = value_of(program.run({x, counter}));
        EXPECT_TRUE(is_identical(outputs[0], filled_array(x.type(), start + i + 0.5)));
        counter = outputs[1];
      }
    }
  }
}

TEST_P(ReportedExecution, R28_NothingOverwritesACapturedConstant) {
  Array ten = floats({1}, {10});
  const auto f = [&](const Tensor& x) {
    const Tensor original = constant(ten);
    Tensor c = original;
    c += x;
    return std::pair(c, original);
  };
  const Array one = floats({1}, {1});
  const Graph graph = value_of(capture(f, one));
  require_ok(ten.copy_from(one));
  const Program program = value_of(compile(graph, options()));
  for (int i = 0; i < 3; ++i) {
    Arrays outputs = value_of(program.run({one}));
    EXPECT_TRUE(is_identical(outputs, Arrays{floats({1}, {11}), floats({1}, {10})}));
    require_ok(outputs[1].copy_from(one));
  }
}

TEST_P(ReportedExecution, R29_ALeakedProxyIsAnErrorAndLaterTracesWork) {
  Tensor stored;
  const Unary leak = [&](const Tensor& x) { return stored = x; };
  const Array x = floats({3}, {1, 2, 3});
  EXPECT_TRUE(is_identical(run(vmap(leak), x)[0], x));
  try {
    sin(stored);
    ADD_FAILURE() << "no error outside a trace";
  } catch (const Error& error) {
    EXPECT_TRUE(fails_with({error.code(), error.what()},
                           {"reported_execution_test.cc:", "sin", "escaped its trace"}));
  }
  // This trace has a value of the same number and type.
  const Unary reuse = [&](const Tensor& /*x*/) { return sin(stored); };
  EXPECT_TRUE(fails_with(capture(reuse, stored.type()).status(),
                         {"reported_execution_test.cc:", "sin", "escaped its trace"}));
  const Unary twice = [](const Tensor& t) { return 2 * t; };
  EXPECT_TRUE(holds(run(vmap(twice), x)[0], x.type(), {2, 4, 6}));
}

TEST_P(ReportedExecution, R31_OneExampleGivenTwiceMakesTwoInputs) {
  const Binary f = [](const Tensor& a, const Tensor& b) { return a - 2 * b; };
  const Array example = floats({}, {0});
  const Program program = compiled(value_and_grad<0, 1>(f), example, example);
  EXPECT_EQ(program.inputs().size(), 2U);
  EXPECT_TRUE(is_identical(value_of(program.run({floats({}, {5}), floats({}, {1})})),
                           Arrays{floats({}, {3}), floats({}, {1}), floats({}, {-2})}));
  const auto same_proxy = [&](const Tensor& x) { return grad<0, 1>(f)(x, x); };
  EXPECT_TRUE(is_identical(run(same_proxy, example), Arrays{floats({}, {1}), floats({}, {-2})}));
}

TEST_P(ReportedExecution, R33_FusionKeepsANarrowingCast) {
  const Unary excess = [](const Tensor& x) { return cast(cast(x, bf16), f32) - 1; };
  EXPECT_TRUE(holds(run(excess, floats({}, {1 + 0x1p-10}))[0], {f32, {}}, {0}));
  const Unary total = [](const Tensor& x) { return sum(cast(cast(x, f16), f32)); };
  EXPECT_TRUE(holds(run(total, floats({2}, {2049, 2049}))[0], {f32, {}}, {4096}));
}

TEST_P(ReportedExecution, R34_TheBackwardPassSeesTheMaximumThatTheForwardPassFound) {
  const Binary largest = [](const Tensor& a, const Tensor& b) { return amax(a + b); };
  const TensorType type = {f16, {2}};
  const Arrays inputs = {make_array(type, {1, 0.5}), make_array(type, {0x1p-12, 0})};
  const Graph graph = value_of(capture(value_and_grad<0, 1>(largest), type, type));
  const Array first_only = make_array(type, {1, 0});
  for (const bool fuse : {true, false}) {
    CompileOptions chosen = options();
    chosen.fuse = fuse;
    EXPECT_TRUE(is_identical(run_graph(graph, inputs, chosen),
                             Arrays{filled_array({f16, {}}, 1), first_only, first_only}));
  }
}

// The bytes i mod `modulus`, and their sum.
std::pair<Array, int64_t> residues(const Shape& shape, int modulus) {
  const TensorType type = {u8, shape};
  std::vector<uint8_t> values;
  int64_t total = 0;
  for (int64_t i = 0; i < type.num_elements(); ++i) total += values.emplace_back(i % modulus);
  return {value_of(Array::from_values(type, values)), total};
}

TEST_P(ReportedExecution, R35_SmallInputsMaySpanMoreThanTwoToThe31Elements) {
  // The reference would need 17 GB. Both sizes end in the same residues.
  const bool reduced = options().device == reference();
  const int64_t rows = reduced ? 65 : 65536;
  const int64_t columns = reduced ? 34 : 32769;
  const auto [a, a_total] = residues({rows, 1}, 7);
  const auto [b, b_total] = residues({1, columns}, 5);

  const Binary total = [](const Tensor& x, const Tensor& y) { return sum(x + y); };
  EXPECT_EQ(value_of(run(total, a, b)[0].to_vector<int64_t>())[0],
            a_total * columns + b_total * rows);

  const Binary table = [](const Tensor& x, const Tensor& y) { return x + y; };
  const Array c = first_output(compiled(table, a, b), {a, b});
  const Unary corner = [](const Tensor& x) { return slice(select(x, 0, -1), 0, -3); };
  EXPECT_TRUE(holds(run(corner, c)[0], {u8, {3}}, {2, 3, 4}));
}

TEST_P(ReportedExecution, R36_AReductionOverBroadcastAxesEqualsOneOverACopy) {
  const auto expect_sum = [](const Array& x, const Shape& shape, int64_t axis,
                             const Array& expected) {
    const Unary expand = [&](const Tensor& t) { return broadcast_to(t, shape); };
    const Unary reduce = [&](const Tensor& t) { return sum(expand(t), axis); };
    EXPECT_TRUE(is_identical(run(reduce, x)[0], expected));
    EXPECT_TRUE(is_identical(run(reduce, run(expand, x)[0])[0], expected));
  };
  expect_sum(floats({}, {2.5}), {2, 3}, 0, floats({3}, {5, 5, 5}));
  std::vector<double> counts;
  std::vector<double> sums;
  for (int i = 0; i < 256; ++i) sums.push_back(4 * counts.emplace_back(i));
  expect_sum(floats({256, 1, 1, 1}, counts), {256, 1, 1, 4}, -1, floats({256, 1, 1}, sums));
}

TEST_P(ReportedExecution, R37_ALaterRunLeavesEarlierOutputsAlone) {
  const auto pair = [](double a, double b) { return floats({1, 2}, {a, b}); };
  const Unary f = [](const Tensor& x) { return in_many_steps(flip(x, 1)) + 1; };
  const Program program = compiled(f, pair(0, 0));
  Arrays kept;
  for (const double a : {1, 3, 5}) kept.push_back(first_output(program, {pair(a, a + 1)}));
  Array fed_back = pair(1, 2);
  for (int i = 0; i < 3; ++i) fed_back = first_output(program, {fed_back});
  EXPECT_TRUE(is_identical(kept, Arrays{pair(3, 2), pair(5, 4), pair(7, 6)}));
  EXPECT_TRUE(is_identical(fed_back, pair(5, 4)));
}

TEST_P(ReportedExecution, R38_AProgramOutlivesAnotherAndTheThreadThatWarmedItUp) {
  const auto on_device = [](const Shape& shape, double value) {
    return value_of(to_device(filled_array({f32, shape}, value), options().device));
  };
  // With so long an inner axis, cuBLAS splits the sum and needs a workspace.
  const Arrays inputs = {on_device({64, 4096}, 1), on_device({4096, 64}, 1)};
  const Binary f = [](const Tensor& a, const Tensor& b) { return in_many_steps(matmul(a, b)); };
  std::optional<Program> doomed = compiled(f, inputs[0], inputs[1]);
  const Program survivor = compiled(f, inputs[0], inputs[1]);
  std::thread([&] {
    for (int i = 0; i < 3; ++i) {
      EXPECT_TRUE(doomed->run(inputs).ok());
      EXPECT_TRUE(survivor.run(inputs).ok());
    }
  }).join();
  doomed.reset();

  const Arrays fresh = {on_device({1 << 20}, 7), on_device({64, 64}, 7), on_device({64, 4096}, 7)};
  const TensorType result = {f32, {64, 64}};
  EXPECT_TRUE(is_identical(first_output(survivor, inputs), filled_array(result, 4096)));
  EXPECT_TRUE(
      is_identical(first_output(survivor, {on_device({64, 4096}, 2), on_device({4096, 64}, 1)}),
                   filled_array(result, 8192)));
  for (const Array& array : fresh) EXPECT_TRUE(is_identical(array, filled_array(array.type(), 7)));
}

TEST_P(ReportedExecution, R39_ConstantsBeyondTheInlineLimitSurviveBitForBit) {
  const TensorType type = {f32, {1000}};
  const Arrays weights = {random_array(type, 1), random_array(type, 2), random_array(type, 3)};
  const auto f = [&](const Tensor& x) {
    return tree_map([&](const Array& weight) { return x * constant(weight); }, weights);
  };
  const Array one = floats({}, {1});
  const Graph graph = value_of(capture(f, one));
  for (const char* suffix : {".pb", ".txt"}) {
    const Graph loaded = saved_and_loaded(graph, suffix, {.inline_limit_bytes = 1024});
    EXPECT_TRUE(is_identical(run_graph(loaded, {one}, options()), weights));
  }
}

// Each special number as a fill value and as a literal.
Graph graph_of_special_numbers() {
  const auto f = [](const Tensor& x) {
    Tensors results;
    for (const double value : {-kInfinity, kInfinity, kNaN, -0.0}) {
      results.push_back(concat({x * full({1}, value), x * value}));
    }
    return results;
  };
  return value_of(capture(f, TensorType{f32, {1}}));
}

TEST_P(ReportedExecution, R40_InfinitiesNaNAndNegativeZeroSurviveBothFormsAndRun) {
  const Graph original = graph_of_special_numbers();
  const Graph graph = saved_and_loaded(saved_and_loaded(saved_and_loaded(original), ".txt"));
  EXPECT_TRUE(internal::same_nodes(graph.data(), original.data()));
  EXPECT_EQ(value_of(serialize(graph)), value_of(serialize(original)));

  const Arrays results = run_graph(graph, {floats({1}, {1})}, options());
  const auto twice = [](double value) { return filled_array({f32, {2}}, value); };
  EXPECT_TRUE(
      is_identical(results, Arrays{twice(-kInfinity), twice(kInfinity), twice(kNaN), twice(0)}));
  for (const double zero : values_of(results[3])) EXPECT_TRUE(std::signbit(zero));
}

TEST(ReportedKernel, R40_InfinitiesAndNaNCompileWithNvrtc) {
  if (!has_nvrtc()) GTEST_SKIP() << "this build has no CUDA";
  EXPECT_TRUE(cuda_kernels_compile(graph_of_special_numbers()));
}

TEST_P(ReportedExecution, X02_NoHalfCopyOfAWeightGoesStale) {
  const Array x = floats({1, 1}, {1});
  Array w = value_of(to_device(floats({1, 1}, {2}), options().device));
  const Binary product = [](const Tensor& a, const Tensor& b) { return matmul(a, b); };
  const Program program = compiled(autocast(product), x, w);
  for (const double value : {2, 3, 4, 5}) {
    require_ok(w.copy_from(floats({1, 1}, {value})));
    EXPECT_TRUE(holds(first_output(program, {x, w}), {f16, {1, 1}}, {value}));
  }
}

TEST_P(ReportedExecution, X07_ZerosOfDifferentSignAreNotMerged) {
  const auto f = [](const Tensor& x) { return std::pair(1 / (x * 0.0), 1 / (x * -0.0)); };
  const Array one = floats({}, {1});
  const Graph graph = value_of(simplify(value_of(capture(f, one))));
  EXPECT_TRUE(is_identical(run_graph(graph, {one}, options()),
                           Arrays{floats({}, {kInfinity}), floats({}, {-kInfinity})}));
}

TEST_P(ReportedExecution, X10_ANewProgramNeverGetsTheCodeOfADestroyedOne) {
  const Array zero = floats({}, {0});
  for (int k = 1; k <= 100; ++k) {
    std::optional<Program> program = compiled([k](const Tensor& x) { return x + k; }, zero);
    const Array result = first_output(*program, {zero});
    std::thread([&] { program.reset(); }).join();
    EXPECT_TRUE(is_identical(result, filled_array({f32, {}}, k)));
  }
}

PLAIT_INSTANTIATE_ON_BACKENDS_AND_NUMERICS(ReportedExecution);

}  // namespace
}  // namespace plait::test
