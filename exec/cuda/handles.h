// Owners of the CUDA runtime's handles.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "plait/exec/cuda/libraries/check.h"

namespace plait::internal::cuda {

// For a failure that nobody can act on, as in a destructor. If it broke the device, the next wait
// says so.
inline void ignore(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
}

struct DestroyHandle {
  void operator()(cudaStream_t stream) const { ignore(cudaStreamDestroy(stream)); }
  void operator()(cudaEvent_t event) const { ignore(cudaEventDestroy(event)); }
  void operator()(cudaGraph_t graph) const { ignore(cudaGraphDestroy(graph)); }
  // The driver lets launches that are already queued finish.
  void operator()(cudaGraphExec_t graph) const { ignore(cudaGraphExecDestroy(graph)); }
  void operator()(cudaLibrary_t library) const { ignore(cudaLibraryUnload(library)); }
};

template <class Handle>
using OwnedHandle = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyHandle>;

inline OwnedHandle<cudaStream_t> make_non_blocking_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return OwnedHandle<cudaStream_t>(stream);
}

// Makes a device current on this thread, and then restores the caller's. If the device cannot be
// set, the calls that follow fail and say why.
class DeviceScope {
 public:
  explicit DeviceScope(int index) : index_(index), previous_(index) {
    ignore(cudaGetDevice(&previous_));
    // Even if it is current already: this gives a new thread the context that libraries expect.
    ignore(cudaSetDevice(index));
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (previous_ != index_) ignore(cudaSetDevice(previous_));
  }

 private:
  int index_;
  int previous_;
};

}  // namespace plait::internal::cuda
