#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>
#include <vector>

#include "plait/exec/cuda/handles.h"
#include "plait/exec/cuda/outcome_book.h"
#include "plait/exec/cuda/queue.h"
#include "plait/exec/cuda/turns.h"
#include "plait/exec/plan/target.h"
#include "plait/exec/stream.h"

namespace plait::internal::cuda {

// What all programs and arrays on one device share. Thread-safe, and never destroyed.
class Context {
 public:
  // Fails if the device cannot be used.
  static Context& of(int index);

  int index() const { return index_; }
  const Target& target() const { return target_; }
  // The default stream. A run may be on another.
  cudaStream_t stream() const { return default_queue_->stream(); }

  Stream make_stream(const Queue::Options& options);
  // `stream` is on this device, or is empty.
  Queue& queue_of(const Stream& stream) const;

  OutcomeBook& outcomes() { return outcomes_; }
  // Waits for the queue, and fails, once, if one of its runs has.
  void wait(Queue& queue);
  // Waits for every queue, and fails as the first of them does.
  void wait();

  // For the runs of plans whose library calls must not overlap.
  Turns& turns() { return turns_; }

 private:
  explicit Context(int index);

  int index_;
  Target target_;
  std::shared_ptr<Queue> default_queue_;
  Turns turns_;
  OutcomeBook outcomes_;

  std::mutex mutex_;
  std::vector<std::weak_ptr<Queue>> other_queues_;
};

// That of the calling thread's latest run, on any GPU.
Contents& latest_run();

// Fails unless programs can run on the device. Unlike `Context::of`, it makes no CUDA context
// there.
void examine_device(int index);

int device_attribute(cudaDeviceAttr name, int index);

// Exit handlers run in reverse order, so a static Program or Array can outlive NVIDIA's libraries.
// Once this is true, leave what they own to the operating system.
bool process_is_exiting();
// Makes `process_is_exiting` true before the libraries loaded so far shut down.
void watch_for_exit();

}  // namespace plait::internal::cuda
