#pragma once

#include <cuda_runtime_api.h>

struct CUctx_st;

namespace plait::internal::cuda {

// The stream's device. The caller's must be current, for a default stream.
int device_of(cudaStream_t stream, const char* what);

// Makes a device current on this thread, and then restores the caller's, without making a context
// on any other. If the device cannot be set, the calls that follow fail and say why. Only the first
// one in a process can throw, and that is a Context's.
class DeviceScope {
 public:
  explicit DeviceScope(int index);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int index_;
  int previous_device_;
  CUctx_st* previous_context_ = nullptr;
};

// While it lives, this thread's allocations do not spoil a CUDA graph that another one captures.
class BesideCaptures {
 public:
  BesideCaptures() { exchange(); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;
  ~BesideCaptures() { exchange(); }

 private:
  void exchange() { cudaThreadExchangeStreamCaptureMode(&mode_); }

  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace plait::internal::cuda
