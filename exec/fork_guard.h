// A fork copies one thread. Locks that the others held stay locked in the child, and CUDA is lost.
#pragma once

#include "plait/graph/core/device.h"

namespace plait::internal {

// Stands around a call that takes locks. Fails in the child of a fork that was made during such a
// call, and for a GPU in that of any fork after a GPU's first use.
class ForkGuard {
 public:
  explicit ForkGuard(Device device = cpu());
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace plait::internal
