#include "plait/tests/laws/sample.h"

#include <ostream>

#include "plait/tests/laws/random_program.h"
#include "plait/tests/support/status.h"
#include "plait/trace/capture.h"

namespace plait::test {

Samples op_samples() {
  Samples samples;
  for (const Samples& part :
       {elementwise_samples(), shape_samples(), layer_samples(), function_samples(), fft_samples(),
        linalg_samples(), special_samples(), subgraph_samples(), custom_call_samples()}) {
    samples.insert(samples.end(), part.begin(), part.end());
  }
  return samples;
}

const Samples& all_samples() {
  static const Samples samples = [] {
    Samples all = op_samples();
    for (const Sample& sample : large_samples()) all.push_back(sample);
    for (uint64_t seed = 0; seed < seed_count("PLAIT_RANDOM_PROGRAMS", 12); ++seed) {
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
