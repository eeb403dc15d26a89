#pragma once

#include <optional>

#include "plait/exec/cuda/libraries/cudnn/descriptor.h"
#include "plait/exec/plan/ir/library_call.h"

namespace plait::internal::cuda {

// The convolution as a cuDNN operation graph whose input, weight and output have the ids 0, 1 and
// 2. Empty if cuDNN cannot express it.
std::optional<Descriptor> convolution_graph(cudnnHandle_t handle, const Convolution& convolution);

}  // namespace plait::internal::cuda
