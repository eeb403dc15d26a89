#include "plait/exec/cuda/libraries/gemm.h"

#include <array>
#include <cmath>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plait/graph/error.h"
#include "plait/tests/cuda_libraries/testing.h"

namespace plait::internal::cuda {
namespace {

using GemmTest = GpuTest;

constexpr std::pair<DType, DType> kTypes[] = {{f64, f64},   {f32, f32}, {f16, f16},
                                              {bf16, bf16}, {f16, f32}, {bf16, f32}};

Gemm dense(std::pair<DType, DType> types, int64_t batch, int64_t m, int64_t n, int64_t k) {
  return {types.first, types.second, batch, m, n, k, {m * k, k, 1}, {k * n, n, 1}};
}

int64_t offset(const MatrixStrides& strides, int64_t batch, int64_t row, int64_t column) {
  return batch * strides.batch + row * strides.row + column * strides.column;
}

Values on_host(const Gemm& g, const Values& lhs, const Values& rhs) {
  Values result;
  for (int64_t b = 0; b < g.batch; ++b) {
    for (int64_t i = 0; i < g.m; ++i) {
      for (int64_t j = 0; j < g.n; ++j) {
        double sum = 0;
        for (int64_t l = 0; l < g.k; ++l) {
          sum += lhs[offset(g.lhs, b, i, l)] * rhs[offset(g.rhs, b, l, j)];
        }
        result.push_back(sum);
      }
    }
  }
  return result;
}

// Each pointer gets the promised alignment and no more.
Values on_device(const Gemm& g, const Values& lhs, const Values& rhs,
                 const GemmOptions& options = {}) {
  const GemmPlan plan(g, options);
  const DeviceBuffer a(lhs, g.dtype, options.lhs_alignment);
  const DeviceBuffer b(rhs, g.dtype, options.rhs_alignment);
  const DeviceBuffer c(g.batch * g.m * g.n * size_of(g.result_dtype), options.result_alignment);
  const DeviceBuffer workspace(plan.workspace_bytes());
  return run_and_replay(
      [&](cudaStream_t stream) {
        plan.run(a.data(), b.data(), c.data(), workspace.data(), stream);
      },
      c, g.result_dtype);
}

void expect_correct(const Gemm& g, const GemmOptions& options = {}) {
  SCOPED_TRACE(absl::StrCat(to_string(g.dtype), " to ", to_string(g.result_dtype), ", ", g.batch,
                            " of ", g.m, "x", g.n, "x", g.k, ", lhs ", g.lhs.batch, " ", g.lhs.row,
                            " ", g.lhs.column, ", rhs ", g.rhs.batch, " ", g.rhs.row, " ",
                            g.rhs.column));
  const Values lhs = eighths(offset(g.lhs, g.batch - 1, g.m - 1, g.k - 1) + 1, 1);
  const Values rhs = eighths(offset(g.rhs, g.batch - 1, g.k - 1, g.n - 1) + 1, 2);
  EXPECT_TRUE(rounded_once(on_device(g, lhs, rhs, options), on_host(g, lhs, rhs), g.result_dtype));
}

std::vector<MatrixStrides> layouts(int64_t rows, int64_t columns) {
  return {{rows * columns, columns, 1},
          {rows * columns, 1, rows},  // dense
          {0, columns, 1},
          {0, 1, rows},                          // shared
          {rows * columns + 1, columns, 1},      // odd batch stride
          {columns, 3 * columns, 1},             // interleaved, as heads are
          {(rows + 3) * columns, 1, rows + 3}};  // padded
}

TEST_F(GemmTest, EveryTypeAndPairOfLayouts) {
  for (const auto& types : kTypes) {
    for (const auto& [m, n, k] : {std::array{5, 7, 11}, {32, 24, 40}}) {
      Gemm gemm = dense(types, 3, m, n, k);
      for (const MatrixStrides& lhs : layouts(m, k)) {
        for (const MatrixStrides& rhs : layouts(k, n)) {
          gemm.lhs = lhs;
          gemm.rhs = rhs;
          expect_correct(gemm);
        }
      }
    }
  }
}

TEST_F(GemmTest, VectorsAndScalars) {
  for (const auto& types : kTypes) {
    for (const auto& [m, n, k] :
         {std::array{1, 9, 16}, {9, 1, 16}, {9, 8, 1}, {1, 1, 33}, {1, 1, 1}}) {
      for (const int64_t batch : {1, 3}) {
        Gemm gemm = dense(types, batch, m, n, k);
        for (size_t i = 0; i < layouts(m, k).size(); ++i) {
          gemm.lhs = layouts(m, k)[i];
          gemm.rhs = layouts(k, n)[i];
          expect_correct(gemm);
        }
      }
    }
  }
}

TEST_F(GemmTest, IgnoresTheStrideOfASizeOneAxis) {
  expect_correct({f32, f32, 1, 1, 1, 16, {7, 0, 1}, {7, 1, 0}});
  expect_correct({f32, f32, 1, 1, 1, 16, {0, 1, 1}, {0, 1, 1}});
}

TEST_F(GemmTest, PointersAlignedOnlyToAnElement) {
  for (const auto& types : kTypes) {
    const Gemm gemm = dense(types, 2, 64, 64, 64);
    expect_correct(gemm, {.lhs_alignment = size_of(gemm.dtype)});
    expect_correct(gemm, {.rhs_alignment = size_of(gemm.dtype)});
    expect_correct(gemm, {.result_alignment = size_of(gemm.result_dtype)});
  }
}

TEST_F(GemmTest, SizesBeyondAGridAxis) {
  for (const auto& types : kTypes) {
    expect_correct(dense(types, 140001, 2, 1, 3));
    expect_correct(dense(types, 255 * 256, 3, 2, 2));
  }
  for (const DType dtype : {f32, bf16}) {
    expect_correct(dense({dtype, dtype}, 1, 2'200'000, 2, 2));
    expect_correct(dense({dtype, dtype}, 1, 2, 2'200'000, 2));
  }
}

// A half accumulator stops growing at 2048 (f16) or 256 (bf16), and these shapes invite split-K.
TEST_F(GemmTest, LongHalfReductionsRoundOnce) {
  for (const DType dtype : {f16, bf16}) {
    for (const int64_t size : {1, 7, 16}) {
      const Gemm gemm = dense({dtype, dtype}, 1, size, size, 32768);
      const Values ones(size * gemm.k, 1);
      EXPECT_TRUE(rounded_once(on_device(gemm, ones, ones), Values(size * size, 32768), dtype));
      expect_correct(gemm);
    }
  }
}

TEST_F(GemmTest, KeepsEveryBitUnlessTf32IsAllowed) {
  for (const auto& [dtype, bit] : {std::pair{f32, -13}, {f64, -40}}) {
    const Gemm gemm = dense({dtype, dtype}, 1, 256, 256, 256);
    const double value = 1 + std::ldexp(1, bit);
    const Values lhs(256 * 256, value);
    const Values ones(256 * 256, 1);
    EXPECT_TRUE(rounded_once(on_device(gemm, lhs, ones), Values(256 * 256, 256 * value), dtype));
    expect_correct(gemm, {.allow_tf32 = true});
  }
}

TEST_F(GemmTest, ThreadsShareAPlan) {
  const Gemm gemm = dense({f32, f32}, 2, 33, 17, 65);
  const Values lhs = eighths(2 * 33 * 65, 1);
  const Values rhs = eighths(2 * 65 * 17, 2);
  const DeviceBuffer a(lhs, f32);
  const DeviceBuffer b(rhs, f32);
  const GemmPlan plan(gemm, {});
  const auto multiply = [&] {
    const DeviceBuffer c(2 * 33 * 17 * sizeof(float));
    const DeviceBuffer workspace(plan.workspace_bytes());
    plan.run(a.data(), b.data(), c.data(), workspace.data(), cudaStreamPerThread);
    return c.read(f32);
  };
  std::vector<std::future<Values>> results;
  for (int i = 0; i < 4; ++i) results.push_back(std::async(std::launch::async, multiply));
  for (auto& result : results)
    EXPECT_TRUE(rounded_once(result.get(), on_host(gemm, lhs, rhs), f32));
}

TEST(GemmValidationTest, RejectsWhatThePlannerMustNotSend) {
  const auto code = [](const Gemm& gemm) {
    try {
      const GemmPlan plan(gemm, {});
    } catch (const Error& error) {
      return error.code();
    }
    return absl::StatusCode::kOk;
  };
  EXPECT_EQ(code(dense({i32, i32}, 1, 2, 2, 2)), absl::StatusCode::kInternal);
  EXPECT_EQ(code(dense({f32, f16}, 1, 2, 2, 2)), absl::StatusCode::kInternal);
  EXPECT_EQ(code(dense({f32, f32}, 1, 2, 0, 2)), absl::StatusCode::kInternal);
  EXPECT_EQ(code({f32, f32, 1, 2, 2, 2, {0, 4, 2}, {0, 2, 1}}), absl::StatusCode::kInternal);
}

}  // namespace
}  // namespace plait::internal::cuda
