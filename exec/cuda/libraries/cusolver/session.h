#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "plait/exec/cuda/libraries/cusolver/api.h"
#include "plait/exec/cuda/libraries/kernel_module.h"

namespace plait::internal::cuda {

// What the libraries leave to their callers. session.cc has their parameters.
enum class SolverKernel : uint8_t {
  pointers,
  pivot_order,
  reflect_f32,
  reflect_f64,
  mark_f32,
  mark_f64
};

extern const char* const kSolverKernels;

// The handles of one program, on one device. Each is made when it is first asked for. They keep
// memory of their own, so the calls that share them must run one after another.
class SolverSession {
 public:
  // For the current device. Destroying a handle waits for the device, which would spoil other
  // threads' captures, so a session that is let go serves the next program.
  static std::shared_ptr<SolverSession> lease();

  cublasHandle_t blas();
  cusolverDnHandle_t solver();
  syevjInfo_t syevj_options();
  gesvdjInfo_t gesvdj_options();
  cudaKernel_t kernel(SolverKernel which);

 private:
  cublasHandle_t blas_ = nullptr;
  cusolverDnHandle_t solver_ = nullptr;
  syevjInfo_t syevj_ = nullptr;
  gesvdjInfo_t gesvdj_ = nullptr;
  std::optional<KernelModule> module_;
};

}  // namespace plait::internal::cuda
