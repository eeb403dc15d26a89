#pragma once

#include <cstdint>

namespace plait::test {

// How often this thread has called `operator new`, which host_allocations.cc replaces.
int64_t host_allocations();

}  // namespace plait::test
