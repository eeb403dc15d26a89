#include "plait/tests/laws/sample.h"

#include <cstdlib>
#include <ostream>

#include "plait/tests/support/status.h"
#include "plait/trace/capture.h"

namespace plait::test {
namespace {

// PLAIT_RANDOM_PROGRAMS=1000 makes a longer search.
uint64_t random_program_count() {
  const char* count = std::getenv("PLAIT_RANDOM_PROGRAMS");
  return count == nullptr ? 24 : std::stoull(count);
}

}  // namespace

const Samples& all_samples() {
  static const Samples samples = [] {
    Samples all;
    for (const Samples& part :
         {elementwise_samples(), shape_samples(), layer_samples(), large_samples()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    for (uint64_t seed = 0; seed < random_program_count(); ++seed) {
      all.push_back(random_program(seed));
    }
    return all;
  }();
  return samples;
}

Samples small_samples() {
  Samples samples = all_samples();
  std::erase_if(samples, [](const Sample& sample) { return sample.large; });
  return samples;
}

Graph graph_of(const Sample& sample) {
  std::vector<TensorType> types;
  for (const Input& input : sample.inputs) types.push_back({input.dtype, input.shape});
  return value_of(capture(sample.fn, types));
}

Arrays inputs_of(const Sample& sample) {
  Arrays arrays;
  for (const auto& [shape, low, high, dtype] : sample.inputs) {
    arrays.push_back(random_array({dtype, shape}, arrays.size() + 1, low, high));
  }
  return arrays;
}

void PrintTo(const Sample& sample, std::ostream* out) { *out << sample.name; }

}  // namespace plait::test
