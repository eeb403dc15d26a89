// Plait against what PyTorch computed for each op sample. record.py describes the records.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "plait/plait.h"
#include "plait/tests/laws/reach.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/oracle/examples.h"
#include "plait/tests/support/agreement.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"

namespace plait::test {
namespace {

constexpr const char* kRecordAgain = "python3 tests/oracle/record.py";
constexpr const char* kOwnDraws =
    "PyTorch cannot make Plait's draws. tests/cases/random_test.cc has known answers for them.";

constexpr const char* kOwnCode = "The test's own code computes it.";

// What has no record, and why.
const std::map<std::string, const char*> kUnrecordedSamples = {
    {"attention_with_dropout", kOwnDraws},
    {"dropout", kOwnDraws},
    {"noise", kOwnDraws},
    {"custom_call", kOwnCode},
    {"custom_call_by_loop", kOwnCode}};
const std::map<std::string, const char*> kUnrecordedOps = {
    {"random_bits", kOwnDraws},
    {"custom_call", kOwnCode},
    {"size", "It is a literal by the time that anything runs."}};

const std::map<std::string, Array>& records() {
  static const std::map<std::string, Array> all = [] {
    std::map<std::string, Array> arrays;
    for (const auto& file : std::filesystem::directory_iterator("tests/oracle/records")) {
      arrays.merge(value_of(load_arrays(file.path())));
    }
    return arrays;
  }();
  return all;
}

Arrays recorded(const Sample& sample, const std::string& role) {
  Arrays arrays;
  while (records().contains(array_name(sample, role, arrays.size()))) {
    arrays.push_back(records().at(array_name(sample, role, arrays.size())));
  }
  return arrays;
}

Samples recorded_samples() {
  Samples samples = op_samples();
  std::erase_if(samples,
                [](const Sample& sample) { return kUnrecordedSamples.contains(sample.name); });
  return samples;
}

Array first_example(const Array& batch) {
  const auto first = [](const Tensor& x) { return select(x, 0, 0); };
  return run_on(reference(), first, batch)[0];
}

Arrays first_examples(Arrays batches) {
  for (Array& batch : batches) batch = first_example(batch);
  return batches;
}

Arrays followed_by(Arrays first, const Arrays& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Runs of one sample, and what PyTorch gave for them.
class Comparisons {
 public:
  // `expected` stands for the outputs from `first_output` on, as far as it goes.
  void add(const Sample& subject, DType dtype, Arrays inputs, const Arrays& expected,
           size_t first_output = 0) {
    const Graph graph = graph_of(subject);
    const std::vector<NamedType> types = graph.inputs();
    ASSERT_EQ(inputs.size(), types.size()) << subject.name;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_float(inputs[i].dtype())) inputs[i] = converted(inputs[i], types[i].type.dtype);
    }
    trials_.push_back({subject.name, graph, inputs});
    expectations_.push_back({dtype, expected, first_output});
  }

  void check(Device device) const {
    const std::vector<Arrays> results = run_together(trials_, {.device = device});
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [dtype, outputs, first_output] = expectations_[i];
      Arrays expected = results[i];
      for (size_t k = 0; k < outputs.size(); ++k) {
        Array& one = expected.at(first_output + k);
        // The record is of a run in f64, whose types must be PyTorch's too.
        const bool narrows = dtype == f32 && one.dtype() == f32 && outputs[k].dtype() == f64;
        one = narrows ? converted(outputs[k], f32) : outputs[k];
      }
      EXPECT_TRUE(agrees(results[i], expected, trials_[i].graph, trials_[i].inputs))
          << trials_[i].name;
    }
  }

 private:
  struct Expectation {
    DType dtype;
    Arrays outputs;
    size_t first_output;
  };

  Trials trials_;
  std::vector<Expectation> expectations_;
};

void add_values(Comparisons& comparisons, const Sample& sample, DType dtype) {
  const Sample function = in_dtype(sample, dtype);
  const Arrays inputs = recorded(sample, "input");
  const Arrays values = recorded(sample, "value");
  ASSERT_EQ(values.size(), graph_of(function).outputs().size());
  comparisons.add(function, dtype, first_examples(inputs), first_examples(values));
  comparisons.add(vmapped(function, every_input_mapped(function)), dtype, inputs, values);
}

void add_gradients(Comparisons& comparisons, const Sample& sample, DType dtype) {
  const Sample gradient = gradient_of(in_dtype(sample, dtype));
  const Arrays weights = recorded(sample, "weight");
  const Arrays gradients = recorded(sample, "gradient");
  ASSERT_EQ(gradients.size(), float_inputs(sample).size());
  Arrays inputs = recorded(sample, "input");
  comparisons.add(gradient, dtype, followed_by(first_examples(inputs), weights),
                  first_examples(gradients));

  Mapping mapping = per_sample_mapping(sample);
  mapping.axes.resize(gradient.inputs.size());
  if (inputs.size() > 1) inputs[1] = first_example(inputs[1]);
  comparisons.add(vmapped(gradient, mapping), dtype, followed_by(inputs, weights), gradients);
}

void add_tangents(Comparisons& comparisons, const Sample& sample, DType dtype) {
  const Sample forward = jvp_of(in_dtype(sample, dtype));
  const Arrays tangents = recorded(sample, "tangent");
  const size_t values = recorded(sample, "value").size();
  ASSERT_EQ(values + tangents.size(), graph_of(forward).outputs().size());
  const Arrays inputs = first_examples(recorded(sample, "input"));
  comparisons.add(forward, dtype, followed_by(inputs, recorded(sample, "direction")), tangents,
                  values);
}

bool has_derivatives(const Sample& sample) {
  const auto is_float_output = [](const NamedType& output) { return is_float(output.type.dtype); };
  return !float_inputs(sample).empty() &&
         std::ranges::any_of(graph_of(sample).outputs(), is_float_output);
}

class PyTorch : public ::testing::TestWithParam<SampleOnDevice> {};

INSTANTIATE_TEST_SUITE_P(Oracle, PyTorch,
                         ::testing::Combine(::testing::ValuesIn(recorded_samples()),
                                            ::testing::ValuesIn(all_backends())),
                         sample_on_device_name);

TEST_P(PyTorch, GivesTheSameResults) {
  const auto& [sample, device] = GetParam();
  require_device(device);
  if (IsSkipped() || HasFatalFailure()) return;
  ASSERT_TRUE(is_identical(recorded(sample, "input"), examples_of(sample)))
      << "\nThe record of " << sample.name << " is missing or stale. Give it a twin in "
      << "tests/oracle/twins, and run " << kRecordAgain;
  Comparisons comparisons;
  for (const DType dtype : {f64, f32}) {
    add_values(comparisons, sample, dtype);
    if (!has_derivatives(sample)) continue;
    if (sample.no_reverse_mode.empty()) add_gradients(comparisons, sample, dtype);
    if (sample.no_forward_mode.empty()) add_tangents(comparisons, sample, dtype);
  }
  comparisons.check(device);
}

TEST(Coverage, EveryOpIsReachedByARecordedSample) {
  std::set<internal::Op> reached;
  for (const Sample& sample : recorded_samples()) {
    reached.merge(ops_reached_by(sample));
    if (has_derivatives(sample)) reached.merge(ops_reached_by(derivative_of(sample)));
  }
  for (const internal::OpInfo& op : internal::all_ops()) {
    EXPECT_NE(reached.contains(op.op), kUnrecordedOps.contains(op.name))
        << op.name << " needs either a recorded sample or a reason for having none";
  }
}

TEST(Coverage, EveryRecordAndReasonHasItsSample) {
  std::set<std::string> names;
  for (const Sample& sample : recorded_samples()) {
    EXPECT_TRUE(names.insert(sample.name).second) << "two samples are called " << sample.name;
  }
  EXPECT_EQ(names.size() + kUnrecordedSamples.size(), op_samples().size());
  for (const auto& [name, array] : records()) {
    ASSERT_TRUE(names.contains(name.substr(0, name.find('/'))))
        << name << " belongs to no sample. Remove its twin, and run " << kRecordAgain;
  }
}

}  // namespace
}  // namespace plait::test
