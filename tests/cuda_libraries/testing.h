// Device memory and comparisons for the library tests. Host values are doubles.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "plait/graph/type.h"

namespace plait::internal::cuda {

using Values = std::vector<double>;

// Random multiples of 1/8 in [-1, 1]. Every type holds them, and float32 sums 2^18 of their
// products exactly in any order, so a result that was rounded once has only one possible value.
Values eighths(int64_t count, uint32_t seed);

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

// Skips where there is no GPU.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override;
};

}  // namespace plait::internal::cuda
