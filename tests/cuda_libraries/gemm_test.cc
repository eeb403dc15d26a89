#include "plait/exec/cuda/libraries/cublas/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/graph/core/error.h"
#include "plait/graph/core/shape.h"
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
                 const GemmOptions& options = {}, const Values& bias = {}) {
  const GemmPlan plan(g, options);
  const DeviceBuffer row = g.adds_bias ? DeviceBuffer(bias, g.result_dtype) : DeviceBuffer(0);
  const DeviceBuffer a(lhs, g.dtype, options.lhs_alignment);
  const DeviceBuffer b(rhs, g.dtype, options.rhs_alignment);
  const DeviceBuffer c(g.batch * g.m * g.n * size_of(g.result_dtype), options.result_alignment);
  const DeviceBuffer workspace(plan.workspace_bytes());
  return run_and_replay(
      [&](cudaStream_t stream) {
        plan.run(a.data(), b.data(), c.data(), workspace.data(), stream, row.data());
      },
      c, g.result_dtype);
}

std::string describe(const Gemm& g) {
  return absl::StrCat(to_string(g.dtype), " to ", to_string(g.result_dtype), ", ", g.batch, " of ",
                      g.m, "x", g.n, "x", g.k, ", lhs ", g.lhs.batch, " ", g.lhs.row, " ",
                      g.lhs.column, ", rhs ", g.rhs.batch, " ", g.rhs.row, " ", g.rhs.column,
                      g.adds_bias ? ", with a bias" : "");
}

void expect_correct(const Gemm& g, const GemmOptions& options = {}) {
  SCOPED_TRACE(describe(g));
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

// cuBLASLt's own choice of splits for such a K can leave the last terms out.
TEST_F(GemmTest, TheLastTermsOfALongSumCount) {
  for (const DType dtype : {f16, bf16}) {
    for (const int64_t k : {4104, 8200, 11528, 16392, 23048}) {
      const Gemm gemm = dense({dtype, dtype}, 1, 64, 64, k);
      Values rhs(k * 64, 0);
      std::fill(rhs.end() - 8 * 64, rhs.end(), 1);
      EXPECT_TRUE(rounded_once(on_device(gemm, Values(64 * k, 1), rhs), Values(64 * 64, 8), dtype))
          << describe(gemm);
    }
  }
}

TEST_F(GemmTest, OrdinaryProductsKeepTheFirstSuggestion) {
  const Platform faultless = {.architecture = 10, .cublas = 130000};
  Platform here = cublas_platform();
  here.uses_mps = false;
  for (const auto& types : kTypes) {
    for (const auto& [m, n, k] : {std::array{4096, 4096, 4096},
                                  {8192, 2304, 768},
                                  {768, 768, 8192},
                                  {64, 64, 16384},
                                  {8192, 768, 50304}}) {
      const Gemm gemm = dense(types, 1, m, n, k);
      EXPECT_EQ(GemmPlan(gemm, {.platform = here}).kernel(),
                GemmPlan(gemm, {.platform = faultless}).kernel())
          << describe(gemm);
    }
  }
}

// One side or two are long. Half of the time they are multiples of 8, as the fastest kernels need.
Gemm uneven_gemm(Dice& dice) {
  const int64_t unit = dice.one_in(2) ? 8 : 1;
  const auto longest = dice.among<int64_t>({0, 1, 2, 3, 3, 3, 4});
  const auto size = [&](int64_t which, int64_t usual) {
    const int64_t drawn = which == longest ? dice.between(1000, 40000) : dice.size(usual);
    return ceil_div(drawn, unit) * unit;
  };
  const auto types = kTypes[dice.between(0, std::ssize(kTypes) - 1)];
  const int64_t batch = longest == 0 ? size(0, 1) : dice.one_in(3) ? dice.size(40) : 1;
  const std::array sizes = {size(1, 600), size(2, 600), size(3, 600)};
  Gemm g = dense(types, batch, sizes[0], sizes[1], sizes[2]);
  if (batch * (g.m * g.k + g.k * g.n + g.m * g.n) > 3'000'000) return uneven_gemm(dice);
  const auto layout = [&](int64_t rows, int64_t columns) {
    return layouts(rows, columns)[dice.one_in(2) ? dice.between(0, 1) : dice.between(0, 6)];
  };
  g.lhs = layout(g.m, g.k);
  g.rhs = layout(g.k, g.n);
  // Three heads are interleaved, and any more would overlap.
  for (MatrixStrides* strides : {&g.lhs, &g.rhs}) {
    if (strides->row == 3 * strides->batch && batch > 3) strides->batch = 0;
  }
  g.adds_bias = is_half(g.dtype) && batch == 1 && dice.one_in(2);
  return g;
}

// Each row of the left factor is one of a few, and so is each column of the right one. The exact
// result then takes only a few sums. Returns false if the product is refused.
bool expect_exact(const Gemm& g, const GemmOptions& options, Dice& dice) {
  SCOPED_TRACE(describe(g));
  try {
    const GemmPlan plan(g, options);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), absl::StatusCode::kUnimplemented) << error.what();
    return false;
  }
  constexpr int64_t kRows = 5;
  constexpr int64_t kColumns = 7;
  const auto draw = dice.one_in(g.adds_bias ? 2 : 4) ? eighths : signs;
  const Values rows = draw(kRows * g.k, dice.seed());
  const Values columns = draw(kColumns * g.k, dice.seed());
  const Values bias = g.adds_bias ? draw(g.n, dice.seed()) : Values(g.n, 0);
  const auto row_of = [&](int64_t b, int64_t i) {
    return (i + (g.lhs.batch == 0 ? 0 : b)) % kRows;
  };
  const auto column_of = [&](int64_t b, int64_t j) {
    return (j + (g.rhs.batch == 0 ? 0 : b)) % kColumns;
  };

  Values lhs(offset(g.lhs, g.batch - 1, g.m - 1, g.k - 1) + 1, std::nan(""));
  Values rhs(offset(g.rhs, g.batch - 1, g.k - 1, g.n - 1) + 1, std::nan(""));
  for (int64_t b = 0; b < g.batch; ++b) {
    for (int64_t l = 0; l < g.k; ++l) {
      for (int64_t i = 0; i < g.m; ++i) lhs[offset(g.lhs, b, i, l)] = rows[row_of(b, i) * g.k + l];
      for (int64_t j = 0; j < g.n; ++j) {
        rhs[offset(g.rhs, b, l, j)] = columns[l * kColumns + column_of(b, j)];
      }
    }
  }
  const Values sums = on_host(dense({f64, f64}, 1, kRows, kColumns, g.k), rows, columns);
  Values exact;
  for (int64_t i = 0; i < g.batch * g.m; ++i) {
    for (int64_t j = 0; j < g.n; ++j) {
      exact.push_back(sums[row_of(i / g.m, i % g.m) * kColumns + column_of(i / g.m, j)] + bias[j]);
    }
  }
  EXPECT_TRUE(rounded_once(on_device(g, lhs, rhs, options, bias), exact, g.result_dtype));
  return true;
}

class GemmSweep : public GpuTest, public testing::WithParamInterface<int> {};

TEST_P(GemmSweep, UnevenShapesAreExact) {
  Dice dice(GetParam());
  int refused = 0;
  for (int i = 0; i < 32; ++i) {
    const Gemm gemm = uneven_gemm(dice);
    GemmOptions options = {.allow_tf32 = dice.one_in(3), .deterministic = dice.one_in(3)};
    if (dice.one_in(8)) options.lhs_alignment = size_of(gemm.dtype);
    if (dice.one_in(8)) options.rhs_alignment = 16;
    options.platform = cublas_platform();
    options.platform->uses_mps |= dice.one_in(4);
    refused += expect_exact(gemm, options, dice) ? 0 : 1;
  }
  EXPECT_LT(refused, 16);
}

// The shape of a weight gradient, with a few terms more than whole stages take.
TEST_P(GemmSweep, ThinHalfProductsAreExact) {
  Dice dice(GetParam());
  int refused = 0;
  for (int i = 0; i < 12; ++i) {
    const auto m = dice.among<int64_t>({8, 16, 64, 64, 128});
    const auto n = dice.among<int64_t>({8, 32, 64, 64, 136});
    const int64_t k = 64 * dice.between(32, 256) + dice.among<int64_t>({1, 8, 8, 16, 24});
    Gemm gemm = dense(kTypes[dice.between(2, 5)], 1, m, n, k);
    gemm.lhs = layouts(m, k)[dice.between(0, 1)];
    gemm.rhs = layouts(k, n)[dice.between(0, 1)];
    gemm.adds_bias = dice.one_in(4);
    refused += expect_exact(gemm, {.deterministic = dice.one_in(3)}, dice) ? 0 : 1;
  }
  EXPECT_LT(refused, 8);
}

INSTANTIATE_TEST_SUITE_P(Seeds, GemmSweep, testing::Range(0, sweep_seeds(16)));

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
