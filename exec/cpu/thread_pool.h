// The threads that all CPU programs share.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace plait::internal {

// The cores that this process may run on.
int count_cores();

// Calls `body(begin, end)` on ranges that cover [0, count), on up to `threads` threads, the
// caller's included. `item_cost` is roughly the cycles that an item takes: little work is not worth
// waking a thread for. An exception is thrown again once every thread has stopped.
void parallel_for(int64_t count, double item_cost, int threads,
                  absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace plait::internal
