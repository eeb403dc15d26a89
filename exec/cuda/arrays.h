// Arrays on a GPU.
#pragma once

#include <memory>

#include "plait/exec/cuda/context.h"
#include "plait/exec/cuda/memory.h"
#include "plait/graph/core/array.h"

namespace plait::internal::cuda {

// The memory goes back to `pool`, if that still exists by then.
Array make_array(Context& context, const TensorType& type, DeviceMemory memory,
                 std::weak_ptr<OutputPool> pool = {});

// As `wrap_memory`. Fails if `data` is not memory of the device.
Array borrow_array(Context& context, const TensorType& type, void* data,
                   std::shared_ptr<void> owner, const Stream& stream);

// These take an array that is on a GPU.
Usage& usage_of(const Array& array);
// Waits for all work on the array, and reports the errors of the run that made it.
void wait_for(const Array& array);

}  // namespace plait::internal::cuda
