#include "plait/exec/plan/arena.h"

#include <deque>
#include <iterator>
#include <map>
#include <set>

#include "plait/graph/fail.h"

namespace plait::internal {
namespace {

// Best fit, growing at the end.
class ArenaAllocator {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) return grow(bytes);
    const auto [offset, length] = *best;
    gaps_.erase(best);
    if (length > bytes) gaps_[offset + bytes] = length - bytes;
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
      bytes += next->second;
      gaps_.erase(next);
    }
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return;
    if (auto& [start, length] = *std::prev(gap); start + length == offset) {
      length += bytes;
      gaps_.erase(gap);
    }
  }

 private:
  int64_t grow(int64_t bytes) {
    int64_t offset = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      offset = gaps_.rbegin()->first;
      gaps_.erase(offset);
    }
    size_ = offset + bytes;
    if (size_ > 16 * kMaxElements) {
      fail_with(absl::StatusCode::kResourceExhausted, "the program needs over ", size_, " bytes.");
    }
    return offset;
  }

  std::map<int64_t, int64_t> gaps_;  // lengths by offset
  int64_t size_ = 0;
};

int64_t aligned_bytes(const PlannedBuffer& buffer) {
  return ceil_div(buffer.bytes(), kBufferAlignment) * kBufferAlignment;
}

// The most recently dead buffers stay unused while they fit into `spare_bytes`.
void assign_offsets(Routine& routine, const Lifetimes& lifetimes, int64_t spare_bytes) {
  ArenaAllocator allocator;
  std::deque<const PlannedBuffer*> resting;
  int64_t resting_bytes = 0;
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    std::set<int> used;
    for (const Argument& argument : routine.steps[time].arguments) {
      const PlannedBuffer& buffer = routine.buffers[argument.buffer];
      if (buffer.kind == PlannedBuffer::Kind::arena && buffer.elements > 0) {
        used.insert(argument.buffer);
      }
    }
    for (const int id : used) {
      PlannedBuffer& buffer = routine.buffers[id];
      if (lifetimes.first_use[id] == time) buffer.position = allocator.take(aligned_bytes(buffer));
    }
    for (const int id : used) {
      if (lifetimes.last_use[id] != time) continue;
      const PlannedBuffer& buffer = routine.buffers[id];
      resting.insert(aligned_bytes(buffer) > spare_bytes ? resting.begin() : resting.end(),
                     &buffer);
      resting_bytes += aligned_bytes(buffer);
      for (; resting_bytes > spare_bytes; resting.pop_front()) {
        allocator.release(resting.front()->position, aligned_bytes(*resting.front()));
        resting_bytes -= aligned_bytes(*resting.front());
      }
    }
  }
  routine.arena_bytes = allocator.size();
}

}  // namespace

Lifetimes find_lifetimes(const Routine& routine) {
  const std::vector<int> never(routine.buffers.size(), kNeverUsed);
  Lifetimes lifetimes = {never, never};
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    for (const Argument& argument : routine.steps[time].arguments) {
      int& first = lifetimes.first_use[argument.buffer];
      if (first == kNeverUsed) first = time;
      lifetimes.last_use[argument.buffer] = time;
    }
  }
  return lifetimes;
}

void lay_out_arena(Routine& routine, bool for_branches) {
  constexpr int64_t kSpareShare = 16;
  const Lifetimes lifetimes = find_lifetimes(routine);
  assign_offsets(routine, lifetimes, 0);
  if (for_branches) assign_offsets(routine, lifetimes, routine.arena_bytes / kSpareShare);
}

}  // namespace plait::internal
