#include "plait/exec/cuda/queue.h"

#include <tuple>

#include "plait/exec/cuda/context.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

bool is_pageable(const void* host) {
  cudaPointerAttributes attributes = {};
  check(cudaPointerGetAttributes(&attributes, host), "copying to the GPU");
  return attributes.type == cudaMemoryTypeUnregistered;
}

}  // namespace

OwnedHandle<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return OwnedHandle<cudaEvent_t>(event);
}

Queue::Queue(int device, const Options& options)
    : device_(device),
      is_callers_(options.callers_stream.has_value()),
      reads_host_memory_directly_(
          device_attribute(cudaDevAttrPageableMemoryAccessUsesHostPageTables, device) != 0),
      own_stream_(make_non_blocking_stream()),
      failures_(std::make_shared<FailureLog>(FailureLog{.tells_each_thread = options.is_default})),
      stream_(options.callers_stream.value_or(own_stream_.get())),
      event_(make_event()) {}

Queue::~Queue() {
  if (process_is_exiting()) {
    std::ignore = own_stream_.release();
    std::ignore = event_.release();
  }
}

void Queue::refuse_capture() const {
  if (!is_callers_) return;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_, &status), "using the caller's stream");
  if (status == cudaStreamCaptureStatusNone) return;
  fail_with(absl::StatusCode::kFailedPrecondition,
            "the stream is being captured in a CUDA graph. A program makes graphs of its own, and "
            "cannot be part of another.");
}

void Queue::come_after(Queue& other) {
  constexpr char kWhat[] = "making one stream wait for another";
  if (&other == this) return;
  const DeviceScope scope(device_);
  const std::lock_guard event_lock(other.event_mutex_);
  {
    const std::shared_lock lock(other.stream_mutex_);
    other.refuse_capture();
    check(cudaEventRecord(other.event_.get(), other.stream_), kWhat);
  }
  const std::shared_lock lock(stream_mutex_);
  refuse_capture();
  check(cudaStreamWaitEvent(stream_, other.event_.get()), kWhat);
}

void Queue::upload(void* target, const void* host, size_t size) {
  if (size == 0) return;
  constexpr char kWhat[] = "copying to the GPU";
  const DeviceScope scope(device_);
  const std::shared_lock lock(stream_mutex_);
  refuse_capture();
  // The driver has staged other memory by the time that the copy returns.
  const bool is_read_later = reads_host_memory_directly_ || !is_pageable(host);
  check(cudaMemcpyAsync(target, host, size, cudaMemcpyHostToDevice, stream_), kWhat);
  if (is_read_later) check(cudaStreamSynchronize(stream_), kWhat);
}

void Queue::download(void* host, const void* source, size_t size) {
  if (size > 0) {
    const DeviceScope scope(device_);
    const std::shared_lock lock(stream_mutex_);
    refuse_capture();
    check(cudaMemcpyAsync(host, source, size, cudaMemcpyDeviceToHost, stream_),
          "copying from the GPU");
  }
  wait();
}

void Queue::wait() {
  const DeviceScope scope(device_);
  const std::shared_lock lock(stream_mutex_);
  refuse_capture();
  check(cudaStreamSynchronize(stream_), "waiting for the GPU");
}

void Queue::finish() noexcept {
  const DeviceScope scope(device_);
  const std::shared_lock lock(stream_mutex_);
  ignore(cudaStreamSynchronize(stream_));
}

void Queue::retire() noexcept {
  const std::lock_guard event_lock(event_mutex_);
  const std::lock_guard lock(stream_mutex_);
  if (is_callers_ && !process_is_exiting()) {
    const DeviceScope scope(device_);
    ignore(cudaEventRecord(event_.get(), stream_));
    ignore(cudaStreamWaitEvent(own_stream_.get(), event_.get()));
  }
  stream_ = own_stream_.get();
  is_retired_ = true;
}

bool Queue::is_retired() {
  const std::shared_lock lock(stream_mutex_);
  return is_retired_;
}

bool Queue::is_idle() {
  const DeviceScope scope(device_);
  const std::shared_lock lock(stream_mutex_);
  const cudaError_t state = cudaStreamQuery(stream_);
  ignore(state);
  return state == cudaSuccess;
}

}  // namespace plait::internal::cuda
