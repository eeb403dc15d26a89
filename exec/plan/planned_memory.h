#pragma once

#include <cstdint>

namespace plait::internal {

// It leaves out the workspaces of cuDNN and cuBLASLt, which only the device can tell.
struct PlannedMemory {
  int64_t inputs = 0;  // all in bytes
  int64_t outputs = 0;
  int64_t constants = 0;
  int64_t arena = 0;

  int64_t peak() const { return inputs + outputs + constants + arena; }
};

}  // namespace plait::internal
