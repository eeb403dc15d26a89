#include "plait/exec/cuda/libraries/platform.h"

#include <cstdlib>

#include "plait/exec/cuda/libraries/check.h"

namespace plait::internal::cuda {
namespace {

// The server can limit a client's share too, so every client counts.
bool uses_mps(int device) {
  int enabled = 0;
  // Drivers before 12.3 cannot say.
  if (cudaDeviceGetAttribute(&enabled, cudaDevAttrMpsEnabled, device) != cudaSuccess) {
    cudaGetLastError();
  }
  return enabled != 0 || std::getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") != nullptr;
}

}  // namespace

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the current device");
  return device;
}

int architecture_of(int device) {
  constexpr char kWhat[] = "describing the GPU";
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), kWhat);
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device), kWhat);
  return major * 10 + minor;
}

Platform current_platform() {
  const int device = current_device();
  return {.architecture = architecture_of(device), .uses_mps = uses_mps(device)};
}

}  // namespace plait::internal::cuda
