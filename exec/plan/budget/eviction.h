// Which steps to run again, and when, so that fewer buffers are alive together.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace plait::internal {

// A step, with those of its buffers that take memory. One that it updates is in both lists.
struct Job {
  std::vector<int> reads;
  std::vector<int> writes;
  double seconds = 0;
  bool can_repeat = false;
};

struct JobRun {
  int job = 0;
  bool is_repeat = false;
  // The buffers that a repeat gives to later readers. Nothing reads its other results.
  std::vector<int> restores = {};
};

// An order that holds about `limit` bytes at the most, or more where a job needs that. Empty if it
// would take several times as long. `bytes` is by buffer.
std::optional<std::vector<JobRun>> order_within(int64_t limit, const std::vector<Job>& jobs,
                                                const std::vector<int64_t>& bytes);

}  // namespace plait::internal
