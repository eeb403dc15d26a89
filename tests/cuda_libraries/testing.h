// Device memory and comparisons for the library tests. Host values are doubles.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <random>
#include <vector>

#include "plait/graph/core/type.h"

namespace plait::internal::cuda {

using Values = std::vector<double>;

// Random multiples of 1/8 in [-1, 1]. Every type holds them, and float32 sums 2^18 of their
// products exactly in any order, so a result that was rounded once has only one possible value.
Values eighths(int64_t count, uint32_t seed);

// Random ones and minus ones. Even a long sum of their products is a small integer, which a half
// type holds, so no rounding hides a term that was dropped or taken twice.
Values signs(int64_t count, uint32_t seed);

// Whether `actual` is exactly `exact` rounded to `dtype`.
testing::AssertionResult rounded_once(const Values& actual, const Values& exact, DType dtype);

class DeviceBuffer {
 public:
  // Filled with NaN. The data starts `offset` bytes past a 256-byte boundary.
  explicit DeviceBuffer(size_t bytes, size_t offset = 0);
  DeviceBuffer(const Values& values, DType dtype, size_t offset = 0);

  void* data() const { return static_cast<char*>(memory_.get()) + offset_; }
  void fill_with_nan() const;
  Values read(DType dtype) const;

 private:
  std::shared_ptr<void> memory_;
  size_t bytes_;
  size_t offset_;
};

// Runs `launch` on a new stream and then from a captured graph. Returns what it left in `result`
// the first time, and fails the test if the two differ.
Values run_and_replay(const std::function<void(cudaStream_t)>& launch, const DeviceBuffer& result,
                      DType dtype);

// Draws the shapes of a sweep.
class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  uint32_t seed() { return static_cast<uint32_t>(random_()); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }
  template <class Value>
  Value among(std::initializer_list<Value> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }
  // From 1 to `most`, each magnitude alike, and often at or beside a multiple of a tile.
  int64_t size(int64_t most);

 private:
  std::mt19937_64 random_;
};

// The number of seeds in a sweep: `usual` times PLAIT_SWEEP_FACTOR.
int sweep_seeds(int usual);

// Skips where there is no GPU, or fails if PLAIT_REQUIRE_GPU=1.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override;
};

}  // namespace plait::internal::cuda
