#pragma once

#include <cstdint>

namespace plait::test {

// How often this thread has called `operator new`, which host_allocations.cc replaces.
int64_t host_allocations();

// Lets this thread allocate `count` more times, and refuses the one allocation after those.
void refuse_host_allocation_after(int64_t count);
// Returns whether that allocation was reached.
bool stop_refusing_host_allocations();

}  // namespace plait::test
