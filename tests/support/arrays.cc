#include "plait/tests/support/arrays.h"

#include <cmath>

#include "plait/tests/support/status.h"

namespace plait::test {

Array make_array(const TensorType& type, const std::vector<double>& values) {
  return value_of(Array::from_values(type, values));
}

Array filled_array(const TensorType& type, double value) {
  return make_array(type, std::vector<double>(type.num_elements(), value));
}

Array random_array(const TensorType& type, uint64_t seed, double low, double high) {
  Random random(seed);
  std::vector<double> values(type.num_elements());
  for (double& value : values) {
    value = random.uniform(low, high);
    if (!is_float(type.dtype)) value = std::floor(value);
  }
  return make_array(type, values);
}

Array converted(const Array& array, DType dtype) {
  return make_array({dtype, array.shape()}, values_of(array));
}

std::vector<double> values_of(const Array& array) { return value_of(array.to_vector<double>()); }

// SplitMix64.
uint64_t Random::bits() {
  state_ += 0x9e3779b97f4a7c15;
  uint64_t mixed = state_;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

double Random::uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

int64_t Random::below(int64_t limit) {
  return static_cast<int64_t>(bits() % static_cast<uint64_t>(limit));
}

}  // namespace plait::test
