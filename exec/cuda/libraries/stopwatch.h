#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace plait::internal::cuda {

// The milliseconds that the device takes for what `launch` puts on the stream it is given. Times
// replays of a CUDA graph, because a library's host-side work can outlast a small kernel.
float time_on_device(const std::function<void(cudaStream_t)>& launch);

}  // namespace plait::internal::cuda
