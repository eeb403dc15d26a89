// Lets a host, such as Python after Ctrl-C, end a long call early.
#pragma once

#include <chrono>

namespace plait::internal {

// While it lives, long work on this thread asks `should_stop` about ten times a second.
class InterruptScope {
 public:
  explicit InterruptScope(bool (*should_stop)());
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  bool has_stopped() const { return has_stopped_; }

 private:
  friend void poll_interrupt();

  bool (*should_stop_)();
  InterruptScope* outer_;
  std::chrono::nanoseconds next_poll_;
  bool has_stopped_ = false;
};

// Fails with `Cancelled` if the host wants that, and from then on. Cheap enough for each node or
// tile.
void poll_interrupt();

}  // namespace plait::internal
