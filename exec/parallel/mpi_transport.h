#pragma once

#include <chrono>

#include "plait/exec/communicator.h"
#include "plait/exec/parallel/mpi_library.h"

namespace plait::internal {

// The ranks that mpirun has started, on the CPU.
Communicator join_by_mpi(const Launch& launch, std::chrono::milliseconds timeout);

}  // namespace plait::internal
