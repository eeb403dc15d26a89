// A job whose ranks are threads.
#pragma once

#include <functional>

#include "plait/exec/communicator.h"

namespace plait::test {

// Calls `body` for each rank, and throws what the first to fail threw.
//
// The link is as awkward as the contract allows: a collective spoils its targets when it starts,
// and reads its sources only when it is waited for. So a plan that lacks a wait gives wrong
// numbers.
void on_ranks(int ranks, const std::function<void(const Communicator&)>& body);

}  // namespace plait::test
