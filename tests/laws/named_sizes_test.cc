// The laws of named sizes, for each sample: a transform commutes with `specialize`, and padding
// never shows.
#include <gtest/gtest.h>

#include <cstring>
#include <limits>
#include <set>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/plait.h"
#include "plait/rewrite/padding/pad_graph.h"
#include "plait/tests/laws/random_program.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/agreement.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

// A sample for each value of one size.
struct Family {
  std::string name;
  std::function<Sample(int64_t)> at;
  Dim size;
  std::vector<int64_t> values;
};

Family batches_of(const Sample& sample) {
  const auto at = [sample](int64_t size) {
    Mapping mapping = per_sample_mapping(sample);
    mapping.batch = size;
    return vmapped(sample, mapping);
  };
  return {"a named batch", at, Dim("n", {.max = 5}), {0, 1, 3}};
}

bool captures(const Sample& sample) {
  return internal::guarded([&] { return graph_of(sample); }).ok();
}

bool has_derivative(const Sample& sample) {
  return internal::guarded([&] { return graph_of(derivative_of(sample)); }).ok();
}

// A sample's own code may fix a size, or need it to be large enough, so not every one can get a
// name.
std::vector<Family> families_of(const Sample& sample) {
  std::vector<Family> families = {batches_of(sample)};
  std::set<int64_t> sizes;
  for (const Input& input : sample.inputs) sizes.insert(input.shape.begin(), input.shape.end());
  for (const int64_t old : sizes) {
    const auto at = [sample, old](int64_t size) {
      Sample other = sample;
      for (Input& input : other.inputs) std::ranges::replace(input.shape, old, size);
      return other;
    };
    const Dim size("n", {std::max<int64_t>(old, 1), old + 3});
    if (captures(at(size)) && has_derivative(at(old + 2)))
      families.push_back({absl::StrCat("a name for ", old), at, size, {old + 1}});
    const Dim may_be_empty("n", {.max = old});
    if (old > 1 && captures(at(may_be_empty)) && has_derivative(at(0)))
      families.push_back({absl::StrCat("nothing for ", old), at, may_be_empty, {0}});
  }
  return families;
}

Arrays results_of(const Graph& graph, const Arrays& inputs) {
  return value_of(value_of(compile(graph, {.device = reference()})).run(inputs));
}

// The elements of `from` that fit, and then the worst that could follow them.
Array refitted(const Array& from, const TensorType& type) {
  std::vector<double> values = values_of(from);
  values.resize(type.num_elements(), is_float(type.dtype) ? std::numeric_limits<double>::quiet_NaN()
                                     : type.dtype == boolean ? 1
                                                             : 99);
  const Array to = make_array(type, values);
  // Integers of 64 bits do not survive as doubles.
  if (const int64_t bytes = std::min(from.type().num_bytes(), type.num_bytes()); bytes > 0)
    std::memcpy(internal::data_of(to), internal::data_of(from), bytes);
  return to;
}

// Nothing if it cannot be padded.
std::optional<Arrays> padded_results(const Graph& graph, Dim size, int64_t value, Arrays inputs,
                                     const Arrays& like) {
  const absl::StatusOr<Graph> padded = internal::guarded(
      [&] { return Graph(internal::pad_graph(graph.data(), {{"n", size.bounds().max}})); });
  if (absl::IsUnimplemented(padded.status())) return std::nullopt;
  const std::vector<NamedType> types = value_of(padded).inputs();
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = refitted(inputs[i], types[i].type);
  Arrays results = results_of(*padded, internal::with_sizes(inputs, {{"n", value}}));
  for (size_t i = 0; i < results.size(); ++i) results[i] = refitted(results[i], like[i].type());
  return results;
}

using Variant = Sample (*)(const Sample&);

const std::map<std::string, Variant>& variants() {
  static const std::map<std::string, Variant> all = {
      {"itself", [](const Sample& sample) { return sample; }},
      {"its derivative", derivative_of},
      {"a vmap of it",
       [](const Sample& sample) { return vmapped(sample, per_sample_mapping(sample)); }},
      {"its autocast", [](const Sample& sample) { return under_autocast(sample, bf16); }}};
  return all;
}

void expect_the_values_of_fixed_sizes(const std::vector<Family>& families) {
  for (const Family& family : families) {
    for (const auto& [name, variant] : variants()) {
      SCOPED_TRACE(absl::StrCat(name, " with ", family.name));
      const Graph sized = saved_and_loaded(variant(family.at(family.size)));
      for (const int64_t value : family.values) {
        SCOPED_TRACE(value);
        const Trial fixed = trial_of(variant(family.at(value)));
        const Arrays expected = results_of(fixed.graph, fixed.inputs);
        EXPECT_TRUE(agrees(results_of(sized, fixed.inputs), expected, fixed.graph, fixed.inputs));
        if (named_sizes(sized).empty()) continue;
        if (const auto padded = padded_results(sized, family.size, value, fixed.inputs, expected)) {
          EXPECT_TRUE(agrees(*padded, expected, fixed.graph, fixed.inputs)) << "when padded";
        }
      }
    }
  }
}

class NamedSizes : public ::testing::TestWithParam<Sample> {};

TEST_P(NamedSizes, GiveTheValuesOfFixedOnes) {
  expect_the_values_of_fixed_sizes(families_of(GetParam()));
}

class RandomSizedPrograms : public ::testing::TestWithParam<uint64_t> {};

TEST_P(RandomSizedPrograms, GiveTheValuesOfFixedOnes) {
  expect_the_values_of_fixed_sizes({batches_of(random_program(GetParam(), {.smooth = true}))});
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomSizedPrograms,
                         ::testing::Range<uint64_t>(0, seed_count("PLAIT_RANDOM_SIZED", 16)));

INSTANTIATE_TEST_SUITE_P(Samples, NamedSizes, ::testing::ValuesIn(small_samples()),
                         ::testing::PrintToStringParamName());

TEST(Padding, DoesNotTurnAnInfiniteResultIntoNan) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Dim n("n", {.max = 4});
  const auto fn = [](const Tensor& x, const Tensor& w) {
    return matmul(transpose(x, {1, 0}), matmul(x, w));
  };
  const Graph graph = value_of(capture(fn, TensorType{f32, {n, 1}}, TensorType{f32, {1, 2}}));
  const Arrays inputs = {filled_array({f32, {2, 1}}, 1), make_array({f32, {1, 2}}, {kInfinity, 3})};
  const Arrays padded = padded_results(graph, n, 2, inputs, results_of(graph, inputs)).value();
  EXPECT_EQ(values_of(padded[0]), (std::vector<double>{kInfinity, 6}));
}

Tensor recurrence(const Tensor& x, bool reverse) {
  const auto step = [&](const Tensor& state, const Tensor& row) {
    const Tensor next = tanh(state * mean(row) + row);
    return std::pair(next, next * sum(x));
  };
  const auto [last, all] = scan(step, ones({x.dim(1)}), x, {.reverse = reverse});
  return all + last;
}

// Both axes of their argument have the name.
const std::map<std::string, std::function<Tensor(const Tensor&)>>& functions_to_pad() {
  static const std::map<std::string, std::function<Tensor(const Tensor&)>> all = {
      {"scan", [](const Tensor& x) { return recurrence(x, false); }},
      {"reversed_scan", [](const Tensor& x) { return recurrence(x, true); }},
      {"scan_gradient", grad([](const Tensor& x) { return sum(sin(recurrence(x, false))); })},
      {"cond",
       [](const Tensor& x) {
         return cond(sum(x) > 0, [&] { return x / amax(abs(x)); }, [&] { return x - mean(x); });
       }},
      {"while_loop",
       [](const Tensor& x) {
         return while_loop([](const Tensor& y) { return sum(y * y) < 500; },
                           [&](const Tensor& y) { return y * 2 + mean(abs(x)); }, abs(x));
       }},
      {"sort_with_nans", [](const Tensor& x) { return argsort(log(x)); }},
      {"falling_sort_with_infinities",
       [](const Tensor& x) { return argsort(log(relu(x)), {.descending = true}); }},
      {"sort_of_integers", [](const Tensor& x) { return argsort(cast(x * 3, i32), {.axis = 0}); }},
      {"sort_of_bools", [](const Tensor& x) { return argsort(x > 0); }},
      {"first_few", [](const Tensor& x) { return softmax(flatten(slice(x, 1, 0, 3)), 0); }}};
  return all;
}

TEST(Padding, ServesLoopsBranchesSortsAndMinima) {
  const Dim n("n", {1, 7});
  for (const auto& [name, fn] : functions_to_pad()) {
    const Graph graph = value_of(capture(fn, TensorType{f32, {n, n}}));
    for (const int64_t size : {1, 2, 4, 7}) {
      SCOPED_TRACE(absl::StrCat(name, " at ", size));
      const Arrays inputs = {random_array({f32, {size, size}}, size)};
      const Arrays expected = results_of(graph, inputs);
      const std::optional<Arrays> padded = padded_results(graph, n, size, inputs, expected);
      ASSERT_TRUE(padded.has_value());
      EXPECT_TRUE(is_close(padded.value_or(Arrays()), expected, {f32}));
    }
  }
}

TEST(Padding, LeavesAScanWhoseSpareStepsCouldFail) {
  const Dim n("n", {1, 7});
  const auto fn = [](const Tensor& table, const Tensor& rows) {
    const auto step = [&](const Tensor& total, const Tensor& row) {
      return std::pair(total + take(table, 0, row), total);
    };
    return scan(step, zeros({}), rows).first;
  };
  const Graph graph = value_of(capture(fn, TensorType{f32, {3}}, TensorType{i64, {n}}));
  EXPECT_FALSE(padded_results(graph, n, 2, {}, {}).has_value());
}

class SizedProgram : public ::testing::TestWithParam<SampleOnDevice> {
 protected:
  void SetUp() override { require_device(std::get<1>(GetParam())); }
};

// On CUDA the calls share padded plans.
TEST_P(SizedProgram, RunsBatchesOfAnySize) {
  const auto& [sample, device] = GetParam();
  const Family family = batches_of(sample);
  const Program program =
      value_of(compile(graph_of(derivative_of(family.at(family.size))), {.device = device}));
  for (const int64_t value : {1, 3, 0, 2}) {
    const Trial fixed = trial_of(derivative_of(family.at(value)));
    EXPECT_TRUE(agrees(value_of(program.run(fixed.inputs)), results_of(fixed.graph, fixed.inputs),
                       fixed.graph, fixed.inputs))
        << value;
  }
}

INSTANTIATE_TEST_SUITE_P(Samples, SizedProgram,
                         ::testing::Combine(::testing::ValuesIn(small_samples()),
                                            ::testing::Values(cpu(), cuda())),
                         sample_on_device_name);

}  // namespace
}  // namespace plait::test
