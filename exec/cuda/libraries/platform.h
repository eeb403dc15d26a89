// Finds out which `Platform` this thread runs on.
#pragma once

#include "plait/exec/cuda/libraries/vendor_faults.h"

namespace plait::internal::cuda {

int current_device();

// 90 for an H100. Makes no context on the device.
int architecture_of(int device);

// The current device, without the versions of libraries.
Platform current_platform();

}  // namespace plait::internal::cuda
