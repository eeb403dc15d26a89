#include "plait/exec/plan/memory/arena.h"

#include <deque>
#include <iterator>
#include <map>
#include <set>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// Best fit, growing at the end.
class ArenaAllocator {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    const auto best = by_length_.lower_bound({bytes, 0});
    if (best == by_length_.end()) return grow(bytes);
    const auto [length, offset] = *best;
    close_gap(offset);
    if (length > bytes) open_gap(offset + bytes, length - bytes);
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += close_gap(offset + bytes);
    const int64_t start = join_gap_before(offset);
    open_gap(start, offset + bytes - start);
  }

 private:
  void open_gap(int64_t offset, int64_t length) {
    gaps_.emplace(offset, length);
    by_length_.emplace(length, offset);
  }

  // Returns its length.
  int64_t close_gap(int64_t offset) {
    const int64_t length = gaps_.extract(offset).mapped();
    by_length_.erase({length, offset});
    return length;
  }

  // Closes the gap that ends at `offset` and returns its start, or else returns `offset`.
  int64_t join_gap_before(int64_t offset) {
    const auto next = gaps_.lower_bound(offset);
    if (next == gaps_.begin()) return offset;
    const auto [start, length] = *std::prev(next);
    return start + length == offset ? offset - close_gap(start) : offset;
  }

  int64_t grow(int64_t bytes) {
    const int64_t offset = join_gap_before(size_);
    size_ = offset + bytes;
    if (size_ > 16 * kMaxElements) {
      fail_with(absl::StatusCode::kResourceExhausted, "the program needs over ", size_, " bytes.");
    }
    return offset;
  }

  std::map<int64_t, int64_t> gaps_;                  // lengths by offset
  std::set<std::pair<int64_t, int64_t>> by_length_;  // the same, as (length, offset)
  int64_t size_ = 0;
};

int64_t aligned_bytes(const PlannedBuffer& buffer) { return aligned_size(buffer.bytes()); }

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
