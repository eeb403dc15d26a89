// NCCL is opened on first use. Its few calls are declared here, as they have been in all of NCCL 2,
// so the build needs no header of it.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>

#include "plait/exec/parallel/nccl.h"
#include "plait/graph/core/type.h"

namespace plait::internal::cuda {

struct NcclApi {
  using Comm = struct NcclComm*;
  struct Id {
    std::array<char, kNcclIdBytes> bytes;
  };

  static constexpr int kSum = 0;
  static constexpr int kByte = 1;
  static int datatype(DType dtype);  // for a sum

  // Fails if it cannot be loaded.
  static const NcclApi& get();

  // Throws unless `result` is success.
  void check(int result, const char* what) const;

  int (*get_unique_id)(Id* id) = nullptr;
  int (*comm_init_rank)(Comm* comm, int ranks, Id id, int rank) = nullptr;
  int (*comm_destroy)(Comm comm) = nullptr;
  int (*comm_abort)(Comm comm) = nullptr;
  int (*comm_get_async_error)(Comm comm, int* result) = nullptr;
  int (*group_start)() = nullptr;
  int (*group_end)() = nullptr;
  int (*all_reduce)(const void* source, void* target, size_t count, int type, int op, Comm comm,
                    cudaStream_t stream) = nullptr;
  int (*reduce_scatter)(const void* source, void* target, size_t target_count, int type, int op,
                        Comm comm, cudaStream_t stream) = nullptr;
  int (*all_gather)(const void* source, void* target, size_t source_count, int type, Comm comm,
                    cudaStream_t stream) = nullptr;
  const char* (*get_error_string)(int result) = nullptr;
  const char* (*get_last_error)(Comm comm) = nullptr;
};

}  // namespace plait::internal::cuda
