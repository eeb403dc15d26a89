#include "plait/exec/cuda/graph_cache.h"

#include <algorithm>

#include "plait/exec/cuda/fallback_log.h"
#include "plait/graph/core/error.h"

namespace plait::internal::cuda {
namespace {

constexpr int kMaxFailuresInARow = 3;

}  // namespace

OwnedHandle<cudaGraphExec_t> capture_graph(const Launch& launch) {
  constexpr char kWhat[] = "capturing a CUDA graph";
  const OwnedHandle<cudaStream_t> stream = make_non_blocking_stream();
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), kWhat);
  cudaGraph_t captured = nullptr;
  try {
    launch(stream.get());
  } catch (...) {
    ignore(cudaStreamEndCapture(stream.get(), &captured));
    const OwnedHandle<cudaGraph_t> unfinished(captured);
    throw;
  }
  check(cudaStreamEndCapture(stream.get(), &captured), kWhat);
  const OwnedHandle<cudaGraph_t> graph(captured);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get(), 0), kWhat);
  return OwnedHandle<cudaGraphExec_t>(executable);
}

cudaGraphExec_t GraphCache::find_or_capture(std::span<void* const> addresses,
                                            const Launch& launch) {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return std::ranges::equal(entry.addresses, addresses); });
  if (found == entries_.end()) {
    if (entries_.size() == capacity_) entries_.pop_back();
    entries_.insert(entries_.begin(), Entry{{addresses.begin(), addresses.end()}, nullptr});
    return nullptr;
  }
  std::rotate(entries_.begin(), found, found + 1);
  Entry& entry = entries_.front();
  if (entry.graph == nullptr && failures_in_a_row_ < kMaxFailuresInARow) {
    try {
      entry.graph = capture_graph(launch);
      failures_in_a_row_ = 0;
    } catch (const Error& error) {
      // Another thread can spoil a capture by synchronising the device. A direct launch gives the
      // same result, and fails again if the fault is in the work itself.
      ++failures_in_a_row_;
      log_fallback(std::string("steps are launched one by one: ") + error.what());
    }
  }
  return entry.graph.get();
}

}  // namespace plait::internal::cuda
