// Links between GPUs. exec/cuda defines these, and in a build without CUDA they fail and say so.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "plait/exec/parallel/transport.h"

namespace plait::internal::cuda {

inline constexpr size_t kNcclIdBytes = 128;

// 0 if there is no driver, or no CUDA in the build.
int count_devices();
// Fails if any of the work on it did.
void wait_for_default_stream(int device);

std::string make_nccl_id();

struct NcclJoin {
  std::string id;
  int rank = 0;
  int ranks = 1;
  int device = 0;
  std::chrono::milliseconds timeout = {};
  // A link between the same ranks' CPUs, or null. It is faster for a word, and knows when a rank
  // has exited.
  std::shared_ptr<Transport> side_link = nullptr;
};

std::shared_ptr<Transport> make_nccl_transport(const NcclJoin& join);

}  // namespace plait::internal::cuda
