// Seeded random programs under seeded random stacks of transforms. A failure shows the shortest
// program and stack that still fail.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <string>
#include <tuple>
#include <vector>

#include "plait/plait.h"
#include "plait/tests/laws/random_program.h"
#include "plait/tests/laws/trial.h"
#include "plait/tests/laws/variants.h"
#include "plait/tests/support/backends.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/graphs.h"

namespace plait::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;

struct Layer {
  enum class Kind : uint8_t { grad, jvp, vmap, autocast, checkpoint, simplify, save_and_load };

  Kind kind;
  uint64_t seed;  // of its options
};
using Kind = Layer::Kind;

struct Stack {
  uint64_t seed = 0;
  ProgramOptions program;
  std::vector<Layer> layers;  // innermost first

  int64_t count(Kind kind) const { return std::ranges::count(layers, kind, &Layer::kind); }
  int64_t derivatives() const { return count(Kind::grad) + count(Kind::jvp); }
};

Stack random_stack(uint64_t seed) {
  constexpr Kind kKinds[] = {Kind::grad,       Kind::grad,     Kind::jvp,          Kind::vmap,
                             Kind::vmap,       Kind::vmap,     Kind::autocast,     Kind::autocast,
                             Kind::checkpoint, Kind::simplify, Kind::save_and_load};
  Random random(~seed);
  Stack stack = {.seed = seed};
  for (const int64_t depth = 2 + random.below(4); std::ssize(stack.layers) < depth;) {
    stack.layers.push_back({kKinds[random.below(std::size(kKinds))], random.bits()});
    // A third of either would multiply the time.
    if (stack.derivatives() > 2 || stack.count(Kind::vmap) > 2) stack.layers.pop_back();
  }
  stack.program.smooth = stack.derivatives() > 0 && stack.count(Kind::autocast) > 0;
  stack.program.with_while_loops = stack.count(Kind::grad) == 0;
  return stack;
}

Mapping random_mapping(const Sample& sample, Random& random) {
  constexpr int64_t kBatches[] = {0, 1, 2, 2, 3, 3, 3, 5};
  Mapping mapping = {.batch = kBatches[random.below(std::size(kBatches))]};
  mapping.out_axis = -random.below(2);
  if (random.below(2) == 0) mapping.chunk_size = 1 + random.below(3);
  const int64_t axes[] = {0, 1, 2 + random.below(2)};
  const int64_t surely_mapped = random.below(std::ssize(sample.inputs));
  for (const Input& input : sample.inputs) {
    const int64_t axis = axes[random.below(std::size(axes))];
    const bool is_mapped = std::ssize(mapping.axes) == surely_mapped || random.below(3) > 0;
    const bool fits = axis <= std::ssize(input.shape);
    mapping.axes.push_back(is_mapped ? std::optional(fits ? axis : 0) : std::nullopt);
  }
  return mapping;
}

Sample replaying(Sample sample, const std::string& name, const Graph& graph) {
  sample.name = name + "(" + sample.name + ")";
  sample.fn = [graph](const Tensors& x) { return replay(graph, x); };
  return sample;
}

Sample under(Sample sample, const Layer& layer) {
  Random random(layer.seed);
  switch (layer.kind) {
    case Kind::grad:
      return gradient_of(sample);
    case Kind::jvp:
      return jvp_of(sample);
    case Kind::vmap:
      return vmapped(sample, random_mapping(sample, random));
    case Kind::autocast:
      return under_autocast(sample, random.below(2) == 0 ? f16 : bf16);
    case Kind::simplify:
      return replaying(sample, "simplify", value_of(simplify(graph_of(sample))));
    case Kind::save_and_load:
      return replaying(sample, "loaded", saved_and_loaded(sample));
    case Kind::checkpoint:
      sample.name = "checkpoint(" + sample.name + ")";
      sample.fn = checkpoint(sample.fn);
  }
  return sample;
}

// What the layer means: vmap is a loop, and all but the derivatives change nothing.
Sample plainly_under(const Sample& sample, const Layer& layer) {
  Random random(layer.seed);
  if (layer.kind == Kind::vmap) return looped(sample, random_mapping(sample, random));
  return layer.kind == Kind::grad || layer.kind == Kind::jvp ? under(sample, layer) : sample;
}

double largest_difference(const Array& a, const Array& b) {
  const std::vector<double> left = values_of(a);
  const std::vector<double> right = values_of(b);
  double largest = 0;
  for (size_t i = 0; i < left.size(); ++i) {
    largest = std::max(largest, std::abs(left[i] - right.at(i)));
  }
  return largest;
}

// The reference is near the stack's plain meaning in f64. How near tells what rounding costs this
// program, which a back end may save, or spend in another direction.
AssertionResult results_agree(const Trial& trial, const Sample& meaning, Device device) {
  Arrays wide_inputs;
  for (const Array& input : trial.inputs) wide_inputs.push_back(converted(input, f64));
  const Arrays ideal = run_reference(graph_of(meaning), wide_inputs);
  const Arrays expected = run_reference(trial.graph, trial.inputs);
  const double tolerance = tolerance_of(narrowest_float(trial.graph));
  std::vector<double> allowed;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double scale = std::max(1.0, largest_finite(ideal.at(i)));
    // Its one rounding after each of a few dozen ops adds up to more than two back ends differ by.
    const AssertionResult near =
        is_within(converted(expected[i], f64), ideal[i], 4 * tolerance * scale);
    if (!near)
      return AssertionFailure() << "the reference's result " << i << ": " << near.message();
    allowed.push_back(tolerance * scale + 2 * largest_difference(expected[i], ideal[i]));
  }
  for (const Numerics numerics : {Numerics::exact, Numerics::relaxed}) {
    const Arrays actual =
        run_graph(trial.graph, trial.inputs, {.device = device, .numerics = numerics});
    for (size_t i = 0; i < expected.size(); ++i) {
      const AssertionResult near = is_within(actual.at(i), expected[i], allowed[i]);
      if (near) continue;
      return AssertionFailure() << (numerics == Numerics::exact ? "exact" : "relaxed") << " result "
                                << i << ": " << near.message();
    }
  }
  return ::testing::AssertionSuccess();
}

AssertionResult holds(const Stack& stack, Device device) {
  Sample sample = random_program(stack.seed, stack.program);
  Sample meaning = in_dtype(sample, f64);
  try {
    for (const Layer& layer : stack.layers) {
      sample = under(sample, layer);
      meaning = plainly_under(meaning, layer);
    }
    return results_agree(trial_of(sample), meaning, device) << "\nin " << sample.name;
  } catch (const std::exception& error) {
    return AssertionFailure() << error.what() << "\nin or around " << sample.name;
  }
}

Stack shrunk(Stack failing, Device device) {
  for (int64_t i = std::ssize(failing.layers) - 1; i >= 0; --i) {
    Stack fewer = failing;
    fewer.layers.erase(fewer.layers.begin() + i);
    if (!holds(fewer, device)) failing = fewer;
  }
  Stack shorter = failing;
  shorter.program.steps = 1;
  while (shorter.program.steps < failing.program.steps && holds(shorter, device)) {
    ++shorter.program.steps;
  }
  return shorter;
}

using SeedOnDevice = std::tuple<uint64_t, Device>;

class RandomStacks : public ::testing::TestWithParam<SeedOnDevice> {
 protected:
  void SetUp() override { require_device(std::get<Device>(GetParam())); }
};

std::string seed_name(const ::testing::TestParamInfo<SeedOnDevice>& info) {
  return std::to_string(std::get<0>(info.param)) + "_" + backend_name(std::get<1>(info.param));
}

INSTANTIATE_TEST_SUITE_P(
    Laws, RandomStacks,
    ::testing::Combine(::testing::Range<uint64_t>(0, seed_count("PLAIT_RANDOM_STACKS", 48)),
                       ::testing::Values(cpu(), cuda())),
    seed_name);

TEST_P(RandomStacks, AgreeWithTheReferenceInBothNumericsModes) {
  const auto [seed, device] = GetParam();
  const Stack stack = random_stack(seed);
  const AssertionResult result = holds(stack, device);
  if (result) return;
  const Stack smallest = shrunk(stack, device);
  FAIL() << result.message() << "\nWith " << smallest.program.steps
         << " steps: " << holds(smallest, device).message() << "\n"
         << to_text(graph_of(random_program(seed, smallest.program)));
}

}  // namespace
}  // namespace plait::test
