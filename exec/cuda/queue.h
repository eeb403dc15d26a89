#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "plait/exec/cuda/handles.h"
#include "plait/exec/cuda/outcome.h"

namespace plait::internal::cuda {

// Without timing.
OwnedHandle<cudaEvent_t> make_event();

// A CUDA stream with its errors. Arrays remember the queues that used them, so a queue may outlive
// the caller's stream, and then goes on as a stream of its own. Thread-safe.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  struct Options {
    std::optional<cudaStream_t> callers_stream = std::nullopt;
    bool is_default = false;
  };
  // Use `make_shared`, with the device current.
  Queue(int device, const Options& options);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  // Only for someone who keeps `retire` from being called, by holding the Stream.
  cudaStream_t stream() const { return stream_; }
  const std::shared_ptr<FailureLog>& failures() const { return failures_; }
  // Fails if the caller is recording a CUDA graph on the stream, whose replays Plait cannot see.
  void refuse_capture() const;

  // Later work here starts after all that `other` holds now.
  void come_after(Queue& other);

  // The caller may overwrite `host` as soon as this returns.
  void upload(void* target, const void* host, size_t size);
  // Ends with a `wait`.
  void download(void* host, const void* source, size_t size);
  // Waits for the stream. The failures of its runs are left to the OutcomeBook.
  void wait();
  // The same, even if the GPU has failed.
  void finish() noexcept;

  // No Stream stands for the queue any more, and the caller's stream is never used again.
  void retire() noexcept;
  bool is_retired();
  bool is_idle();

 private:
  int device_;
  bool is_callers_;
  bool reads_host_memory_directly_;
  OwnedHandle<cudaStream_t> own_stream_;
  std::shared_ptr<FailureLog> failures_;

  std::shared_mutex stream_mutex_;  // only `retire` writes these two
  cudaStream_t stream_;
  bool is_retired_ = false;

  std::mutex event_mutex_;  // taken first
  OwnedHandle<cudaEvent_t> event_;
};

}  // namespace plait::internal::cuda
