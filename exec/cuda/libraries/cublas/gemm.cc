// cuBLASLt is column-major, so the row-major product is computed as result' = rhs' lhs'. Its A is
// therefore our rhs, and its B our lhs.
#include "plait/exec/cuda/libraries/cublas/gemm.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <type_traits>

#include "plait/exec/cuda/libraries/cublas/api.h"
#include "plait/exec/cuda/libraries/cublas/gemm_heuristics.h"
#include "plait/exec/cuda/libraries/platform.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

// Some kernels put the batch on a grid axis, which ends at 65535. A multiple of 256 keeps every
// launch as aligned as the first.
constexpr int64_t kMaxBatchPerLaunch = 255 * 256;

struct Destroy {
  void operator()(cublasLtMatmulDesc_t owned) const {
    cublas_api().cublasLtMatmulDescDestroy(owned);
  }
  void operator()(cublasLtMatrixLayout_t owned) const {
    cublas_api().cublasLtMatrixLayoutDestroy(owned);
  }
  void operator()(cublasLtMatmulPreference_t owned) const {
    cublas_api().cublasLtMatmulPreferenceDestroy(owned);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy>;

// A batch of matrices as it lies in memory: `lines` runs of `line_length` adjacent elements.
struct Matrices {
  DType dtype;
  bool row_major;
  int64_t line_length;
  int64_t lines;
  int64_t line_stride;
  int64_t batch_stride;

  int64_t byte_offset(int64_t index) const { return index * batch_stride * size_of(dtype); }
};

// The stride of a size-1 axis means nothing, but cuBLASLt checks it, so it is replaced.
Matrices describe(DType dtype, int64_t batch, int64_t rows, int64_t columns,
                  const MatrixStrides& strides) {
  const int64_t batch_stride = batch == 1 ? 0 : strides.batch;
  const int64_t row = rows == 1 ? columns : strides.row;
  const int64_t column = columns == 1 ? rows : strides.column;
  if (column == 1 && row >= columns) return {dtype, true, columns, rows, row, batch_stride};
  if (row == 1 && column >= rows) return {dtype, false, rows, columns, column, batch_stride};
  // A vector with gaps between its elements.
  if (columns == 1 && row > 0) return {dtype, true, 1, rows, row, batch_stride};
  if (rows == 1 && column > 0) return {dtype, false, 1, columns, column, batch_stride};
  fail_internal("cuBLASLt cannot read a ", rows, " x ", columns, " matrix with strides ",
                strides.row, " and ", strides.column);
}

void validate(const Gemm& gemm) {
  const bool widens = is_half(gemm.dtype) && gemm.result_dtype == f32;
  if (!is_float(gemm.dtype) || (gemm.result_dtype != gemm.dtype && !widens)) {
    fail_internal("cuBLASLt cannot multiply ", to_string(gemm.dtype), " into ",
                  to_string(gemm.result_dtype));
  }
  if (std::min({gemm.batch, gemm.m, gemm.n, gemm.k}) < 1) {
    fail_internal("an empty matrix product reached cuBLASLt");
  }
}

[[noreturn]] void refuse(const Gemm& gemm, const std::string& reason) {
  fail_with(absl::StatusCode::kUnimplemented, "cuBLASLt does not multiply ",
            to_string(TensorType{gemm.dtype, {gemm.batch, gemm.m, gemm.k}}), " by ",
            to_string(TensorType{gemm.dtype, {gemm.batch, gemm.k, gemm.n}}),
            gemm.adds_bias ? " with a bias: " : ": ", reason);
}

cudaDataType_t data_type(DType dtype) {
  if (dtype == f64) return CUDA_R_64F;
  if (dtype == f32) return CUDA_R_32F;
  return dtype == f16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasComputeType_t compute_type(DType dtype, bool allow_tf32) {
  if (dtype == f64) return CUBLAS_COMPUTE_64F;
  return dtype == f32 && allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

Owned<cublasLtMatmulDesc_t> make_product(const Matrices& lhs, const Matrices& rhs, bool allow_tf32,
                                         bool adds_bias, const void* bias) {
  cublasLtMatmulDesc_t product = nullptr;
  check(cublas_api().cublasLtMatmulDescCreate(&product, compute_type(lhs.dtype, allow_tf32),
                                              lhs.dtype == f64 ? CUDA_R_64F : CUDA_R_32F),
        "describing a matrix product");
  Owned<cublasLtMatmulDesc_t> owned(product);
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublas_api().cublasLtMatmulDescSetAttribute(product, name, static_cast<void*>(&value),
                                                      sizeof(value)),
          "describing a matrix product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{rhs.row_major ? CUBLAS_OP_N : CUBLAS_OP_T});
  set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{lhs.row_major ? CUBLAS_OP_N : CUBLAS_OP_T});
  if (adds_bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return owned;
}

Owned<cublasLtMatrixLayout_t> make_layout(const Matrices& matrices, int64_t batch) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublas_api().cublasLtMatrixLayoutCreate(&layout, data_type(matrices.dtype),
                                                matrices.line_length, matrices.lines,
                                                matrices.line_stride),
        "describing a matrix");
  Owned<cublasLtMatrixLayout_t> owned(layout);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check(cublas_api().cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof(value)),
          "describing a matrix");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
  return owned;
}

// The alignment of every matrix in the batch, given that of the first.
uint32_t alignment(const Matrices& matrices, int64_t first) {
  return static_cast<uint32_t>(std::gcd(std::gcd(first, int64_t{256}), matrices.byte_offset(1)));
}

Owned<cublasLtMatmulPreference_t> make_preference(const Matrices& lhs, const Matrices& rhs,
                                                  const Matrices& result,
                                                  const GemmOptions& options) {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublas_api().cublasLtMatmulPreferenceCreate(&preference), "choosing a cuBLASLt kernel");
  Owned<cublasLtMatmulPreference_t> owned(preference);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(
        cublas_api().cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(value)),
        "choosing a cuBLASLt kernel");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kMaxGemmWorkspaceBytes});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(rhs, options.rhs_alignment));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(lhs, options.lhs_alignment));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(result, options.result_alignment));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(result, options.result_alignment));
  // The other split-K schemes round partial sums to the result's type.
  if (is_half(result.dtype) || options.deterministic) {
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return owned;
}

// A kernel for a fixed number of matrices.
struct Launch {
  Owned<cublasLtMatrixLayout_t> lhs;
  Owned<cublasLtMatrixLayout_t> rhs;
  Owned<cublasLtMatrixLayout_t> result;
  cublasLtMatmulHeuristicResult_t kernel = {};
};

// Alpha and beta have the accumulator's type.
const void* scalar(DType dtype, int zero_or_one) {
  static constexpr double kDoubles[] = {0, 1};
  static constexpr float kFloats[] = {0, 1};
  if (dtype == f64) return &kDoubles[zero_or_one];
  return &kFloats[zero_or_one];
}

}  // namespace

struct GemmPlan::State {
  State(const Gemm& gemm, const GemmOptions& options)
      : batch(gemm.batch),
        lhs(describe(gemm.dtype, batch, gemm.m, gemm.k, gemm.lhs)),
        rhs(describe(gemm.dtype, batch, gemm.k, gemm.n, gemm.rhs)),
        result{gemm.result_dtype, true, gemm.n, gemm.m, gemm.n, batch == 1 ? 0 : gemm.m * gemm.n},
        handle(cublas_handle()),
        allow_tf32(options.allow_tf32),
        product(make_product(lhs, rhs, allow_tf32, gemm.adds_bias, nullptr)) {
    const Platform platform = options.platform ? *options.platform : cublas_platform();
    if (const std::string fault = known_fault(platform, gemm); !fault.empty()) refuse(gemm, fault);
    const auto preference = make_preference(lhs, rhs, result, options);
    const auto choose = [&](int64_t count) {
      Launch launch{make_layout(lhs, count), make_layout(rhs, count), make_layout(result, count)};
      const auto kernel =
          choose_gemm_kernel(platform, gemm,
                             {handle, product.get(), launch.rhs.get(), launch.lhs.get(),
                              launch.result.get(), preference.get()});
      if (!kernel) refuse(gemm, "it has no sound kernel for that on this device");
      launch.kernel = *kernel;
      return launch;
    };
    if (batch >= kMaxBatchPerLaunch) full = choose(kMaxBatchPerLaunch);
    if (const int64_t rest = batch % kMaxBatchPerLaunch; rest > 0) remainder = choose(rest);
  }

  int64_t batch;
  Matrices lhs;
  Matrices rhs;
  Matrices result;
  cublasLtHandle_t handle;
  bool allow_tf32;
  Owned<cublasLtMatmulDesc_t> product;
  Launch full;
  Launch remainder;
};

GemmPlan::GemmPlan(const Gemm& gemm, const GemmOptions& options) {
  validate(gemm);
  state_ = std::make_shared<const State>(gemm, options);
}

size_t GemmPlan::workspace_bytes() const {
  return std::max(state_->full.kernel.workspaceSize, state_->remainder.kernel.workspaceSize);
}

GemmKernel GemmPlan::kernel() const {
  return describe_kernel((state_->remainder.lhs ? state_->remainder : state_->full).kernel.algo);
}

void GemmPlan::run(const void* lhs, const void* rhs, void* result, void* workspace,
                   cudaStream_t stream, const void* bias) const {
  const State& state = *state_;
  // The bias's address is part of the description, which threads would otherwise share.
  const Owned<cublasLtMatmulDesc_t> with_bias =
      bias == nullptr ? nullptr : make_product(state.lhs, state.rhs, state.allow_tf32, true, bias);
  cublasLtMatmulDesc_t product = bias == nullptr ? state.product.get() : with_bias.get();
  for (int64_t first = 0; first < state.batch; first += kMaxBatchPerLaunch) {
    const Launch& launch = state.batch - first >= kMaxBatchPerLaunch ? state.full : state.remainder;
    const char* a = static_cast<const char*>(rhs) + state.rhs.byte_offset(first);
    const char* b = static_cast<const char*>(lhs) + state.lhs.byte_offset(first);
    char* c = static_cast<char*>(result) + state.result.byte_offset(first);
    check(cublas_api().cublasLtMatmul(state.handle, product, scalar(state.lhs.dtype, 1), a,
                                      launch.rhs.get(), b, launch.lhs.get(),
                                      scalar(state.lhs.dtype, 0), c, launch.result.get(), c,
                                      launch.result.get(), &launch.kernel.algo, workspace,
                                      launch.kernel.workspaceSize, stream),
          "running a matrix product");
  }
}

}  // namespace plait::internal::cuda
