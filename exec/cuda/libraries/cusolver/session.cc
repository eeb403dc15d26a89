#include "plait/exec/cuda/libraries/cusolver/session.h"

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/exec/cuda/libraries/platform.h"

namespace plait::internal::cuda {
namespace {

constexpr char kStarting[] = "starting cuSOLVER";

struct Pool {
  std::mutex mutex;
  std::map<int, std::vector<SolverSession*>> idle;  // by device
};

// Never destroyed, since at exit the driver may already be gone.
Pool& pool() {
  static auto* const all = new Pool;
  return *all;
}

}  // namespace

// Each has a thread for each of `count` items.
const char* const kSolverKernels = R"(typedef long long i64;
#define ITEM const i64 item = i64(blockIdx.x) * blockDim.x + threadIdx.x; if (item >= count) return

// The addresses of the matrices of two batches, one list after the other.
extern "C" __global__ void pointers(i64 count, char** lists, char* a, i64 a_bytes, char* b, i64 b_bytes) {
  ITEM;
  lists[item] = a + item * a_bytes;
  lists[count + item] = b + item * b_bytes;
}

// Follows each row back through the exchanges.
extern "C" __global__ void pivot_order(i64 count, const int* pivots, int* order, i64 m, i64 k) {
  ITEM;
  pivots += item / m * k;
  int row = int(item % m);
#pragma unroll 8
  for (int i = int(k) - 1; i >= 0; --i) {
    const int other = pivots[i] >= 1 && pivots[i] <= m ? pivots[i] - 1 : i;
    row = row == i ? other : row == other ? i : row;
  }
  order[item] = row;
}

// orgqr for a batch: a column of Q is that of the identity, after the reflections up to its own.
template <class T>
__device__ void reflect(i64 item, const T* packed, const T* tau, T* q, i64 m, i64 n, i64 width) {
  const i64 k = m < n ? m : n, matrix = item / width, column = item % width;
  q += item * m;
  for (i64 i = 0; i < m; ++i) q[i] = i == column;
  for (i64 j = column < k ? column : k - 1; j >= 0; --j) {
    const T* v = packed + (matrix * n + j) * m;
    if (tau[matrix * k + j] == 0) continue;
    // tau is 2 / square, but geqrfBatched's is off where a column's squares underflow.
    T along = q[j], square = 1;
    for (i64 i = j + 1; i < m; ++i) along += v[i] * q[i], square += v[i] * v[i];
    along *= 2 / square;
    q[j] -= along;
    for (i64 i = j + 1; i < m; ++i) q[i] -= along * v[i];
  }
}

// Makes NaNs of the values of a matrix whose iteration failed.
#define FOR_TYPE(T, suffix)                                                                  \
  extern "C" __global__ void reflect_##suffix(i64 count, const T* packed, const T* tau, T* q, \
                                              i64 m, i64 n, i64 width) {                     \
    ITEM;                                                                                    \
    reflect(item, packed, tau, q, m, n, width);                                              \
  }                                                                                          \
  extern "C" __global__ void mark_##suffix(i64 count, const int* info, T* values, i64 k) {   \
    ITEM;                                                                                    \
    if (info[item / k] != 0) values[item] = __int_as_float(0x7fc00000);                      \
  }
FOR_TYPE(float, f32)
FOR_TYPE(double, f64)
)";

std::shared_ptr<SolverSession> SolverSession::lease() {
  const int device = current_device();
  SolverSession* session = nullptr;
  {
    const std::lock_guard lock(pool().mutex);
    if (std::vector<SolverSession*>& idle = pool().idle[device]; !idle.empty()) {
      session = idle.back();
      idle.pop_back();
    }
  }
  return {session != nullptr ? session : new SolverSession, [device](SolverSession* done) {
            const std::lock_guard lock(pool().mutex);
            pool().idle[device].push_back(done);
          }};
}

cublasHandle_t SolverSession::blas() {
  if (blas_ == nullptr) check(blas_api().cublasCreate_v2(&blas_), "starting cuBLAS");
  return blas_;
}

cusolverDnHandle_t SolverSession::solver() {
  if (solver_ == nullptr) check(solver_api().cusolverDnCreate(&solver_), kStarting);
  return solver_;
}

// By default both iterate to the type's precision, and sort the values.
syevjInfo_t SolverSession::syevj_options() {
  if (syevj_ == nullptr) check(solver_api().cusolverDnCreateSyevjInfo(&syevj_), kStarting);
  return syevj_;
}

gesvdjInfo_t SolverSession::gesvdj_options() {
  if (gesvdj_ == nullptr) check(solver_api().cusolverDnCreateGesvdjInfo(&gesvdj_), kStarting);
  return gesvdj_;
}

cudaKernel_t SolverSession::kernel(SolverKernel which) {
  constexpr std::array kNames = {"pointers",    "pivot_order", "reflect_f32",
                                 "reflect_f64", "mark_f32",    "mark_f64"};
  if (!module_) {
    module_.emplace(compile_module(
        kSolverKernels, target_for(architecture_of(current_device()), known_architectures())));
  }
  return module_->load(kNames.at(static_cast<size_t>(which)));
}

}  // namespace plait::internal::cuda
