#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <span>
#include <vector>

#include "plait/exec/cuda/handles.h"

namespace plait::internal::cuda {

// Puts work on the stream that it is given.
using Launch = std::function<void(cudaStream_t)>;

// Records `launch` without running it. It uses a stream of its own, so other threads' work on the
// run's stream stays out of the graph.
OwnedHandle<cudaGraphExec_t> capture_graph(const Launch& launch);

// A program's CUDA graphs. A graph freezes addresses, so there is one for each set of input and
// output addresses that has recurred lately.
class GraphCache {
 public:
  explicit GraphCache(size_t capacity) : capacity_(capacity) {}

  void clear() { *this = GraphCache(capacity_); }

  // Null if the caller should launch directly. So it is the first time that `addresses` are seen,
  // which also warms the libraries up before any capture.
  cudaGraphExec_t find_or_capture(std::span<void* const> addresses, const Launch& launch);

 private:
  struct Entry {
    std::vector<void*> addresses;
    OwnedHandle<cudaGraphExec_t> graph;
  };

  size_t capacity_;
  std::vector<Entry> entries_;  // the most recently used first
  int failures_in_a_row_ = 0;
};

}  // namespace plait::internal::cuda
