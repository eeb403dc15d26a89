// Making and reading arrays on the CPU. All of these throw on failure.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/graph/core/array.h"

namespace plait::test {

using Arrays = std::vector<Array>;

Array make_array(const TensorType& type, const std::vector<double>& values);
Array filled_array(const TensorType& type, double value);

// Uniform in [low, high), then rounded to the type. Integers and bools are rounded down. A seed
// gives the same values on every machine.
Array random_array(const TensorType& type, uint64_t seed, double low = -1, double high = 1);

Array converted(const Array& array, DType dtype);
std::vector<double> values_of(const Array& array);

// The same numbers on every machine, which the distributions of <random> do not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  double uniform(double low, double high);
  int64_t below(int64_t limit);  // in [0, limit)

 private:
  uint64_t state_;
};

}  // namespace plait::test
