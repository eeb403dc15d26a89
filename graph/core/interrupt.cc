#include "plait/graph/core/interrupt.h"

#include <ctime>
#include <utility>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// Asking Python takes its lock, for which another thread may keep us waiting for milliseconds.
constexpr std::chrono::milliseconds kInterval(100);

thread_local InterruptScope* innermost = nullptr;

std::chrono::nanoseconds coarse_time() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

InterruptScope::InterruptScope(bool (*should_stop)())
    : should_stop_(should_stop),
      outer_(std::exchange(innermost, this)),
      next_poll_(coarse_time() + kInterval) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void poll_interrupt() {
  InterruptScope* const scope = innermost;
  if (scope == nullptr) return;
  if (!scope->has_stopped_ && coarse_time() >= scope->next_poll_) {
    scope->has_stopped_ = scope->should_stop_();
    scope->next_poll_ = coarse_time() + kInterval;
  }
  if (scope->has_stopped_) fail_with(absl::StatusCode::kCancelled, "the call was interrupted.");
}

}  // namespace plait::internal
