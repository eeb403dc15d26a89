#include "plait/exec/fork_guard.h"

#include <pthread.h>

#include <atomic>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

std::atomic<int> calls = 0;
std::atomic<bool> has_used_cuda = false;
// Written only while a child has one thread.
bool has_lost_locks = false;
bool has_lost_cuda = false;

// At load time, since a fork could also fall into a first call's registration.
[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] {
  has_lost_locks = calls > 0;
  has_lost_cuda = has_used_cuda;
});

[[noreturn]] void refuse(const char* when) {
  fail_with(absl::StatusCode::kFailedPrecondition, "this process was forked ", when,
            ".\nStart workers with exec, or in Python with multiprocessing's \"spawn\" method.");
}

}  // namespace

ForkGuard::ForkGuard(Device device) {
  if (has_lost_locks) refuse("while a thread was in a call of Plait, whose locks it still holds");
  if (device.kind == Device::Kind::cuda) {
    if (has_lost_cuda) refuse("after Plait had used CUDA, which does not survive that");
    has_used_cuda.store(true, std::memory_order_relaxed);
  }
  ++calls;
}

ForkGuard::~ForkGuard() { --calls; }

}  // namespace plait::internal
