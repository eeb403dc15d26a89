#include "plait/tools/benchmark/inputs.h"

#include <cmath>
#include <fstream>
#include <random>

#include "plait/exec/program.h"
#include "plait/graph/core/fail.h"

namespace plait::benchmark {
namespace {

using internal::fail;
using internal::value_or_throw;

Array read_array(const std::filesystem::path& path, const TensorType& type) {
  std::vector<char> bytes(type.num_bytes());
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), std::ssize(bytes)) || file.peek() != EOF) {
    fail(path.string(), " must hold the ", bytes.size(), " bytes of ", to_string(type), ".");
  }
  return value_or_throw(Array::from_bytes(type, bytes.data(), bytes.size()));
}

// Labels below 10, or floats that are scaled as a weight would be.
Array random_array(const TensorType& type, std::mt19937& random) {
  std::vector<float> values(type.num_elements());
  const int64_t fan_in = type.num_elements() / type.shape[0];
  std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(fan_in)));
  for (float& value : values) {
    value = is_float(type.dtype) ? normal(random) : static_cast<float>(random() % 10);
  }
  return value_or_throw(Array::from_values(type, values));
}

}  // namespace

std::vector<Array> make_inputs(const Graph& graph, Device device,
                               const std::filesystem::path& folder) {
  std::mt19937 random;
  std::vector<Array> inputs;
  for (const auto& [name, type] : graph.inputs()) {
    const Array host =
        folder.empty() ? random_array(type, random) : read_array(folder / name, type);
    inputs.push_back(value_or_throw(to_device(host, device)));
  }
  return inputs;
}

}  // namespace plait::benchmark
