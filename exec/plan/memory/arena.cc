#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <numeric>
#include <set>

#include "plait/exec/plan/memory/passes.h"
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

// Returns the arena's size. The most recently dead buffers stay unused while they fit into
// `spare_bytes`.
int64_t assign_offsets(const Routine& routine, std::vector<PlannedBuffer>& buffers,
                       int64_t spare_bytes) {
  const Lifetimes lifetimes = find_lifetimes(routine);
  ArenaAllocator allocator;
  std::deque<const PlannedBuffer*> resting;
  int64_t resting_bytes = 0;
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    std::set<int> used;
    for (const Argument& argument : routine.steps[time].arguments) {
      const PlannedBuffer& buffer = buffers[argument.buffer];
      if (buffer.kind == PlannedBuffer::Kind::arena && buffer.elements > 0) {
        used.insert(argument.buffer);
      }
    }
    for (const int id : used) {
      PlannedBuffer& buffer = buffers[id];
      if (lifetimes.first_use[id] == time) buffer.position = allocator.take(aligned_bytes(buffer));
    }
    for (const int id : used) {
      if (lifetimes.last_use[id] != time) continue;
      const PlannedBuffer& buffer = buffers[id];
      resting.insert(aligned_bytes(buffer) > spare_bytes ? resting.begin() : resting.end(),
                     &buffer);
      resting_bytes += aligned_bytes(buffer);
      for (; resting_bytes > spare_bytes; resting.pop_front()) {
        allocator.release(resting.front()->position, aligned_bytes(*resting.front()));
        resting_bytes -= aligned_bytes(*resting.front());
      }
    }
  }
  return allocator.size();
}

void check_disjoint(const Draft& draft) {
  const Routine& routine = draft.routine;
  const Lifetimes lifetimes = find_lifetimes(routine);
  std::vector<int> order(routine.buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int id) { return lifetimes.first_use[id]; });
  // For the arena and each output, the latest buffers by where they end.
  std::map<int64_t, std::map<int64_t, std::pair<int64_t, int>>> memories;
  for (const int id : order) {
    const PlannedBuffer& buffer = routine.buffers[id];
    const bool in_arena = buffer.kind == PlannedBuffer::Kind::arena;
    if (!in_arena && buffer.kind != PlannedBuffer::Kind::output) continue;
    if (lifetimes.first_use[id] == kNeverUsed || buffer.elements == 0) continue;
    const int64_t begin = in_arena ? buffer.position : buffer.scratch_offset.value_or(0);
    const int64_t end = begin + buffer.bytes();
    if (begin % kBufferAlignment != 0 ||
        end >
            (in_arena ? routine.arena_bytes : routine.outputs[buffer.position].type.num_bytes())) {
      fail("b", id, " is out of place.");
    }
    auto& memory = memories[in_arena ? -1 : buffer.position];
    for (auto other = memory.upper_bound(begin); other != memory.end() && other->second.first < end;
         other = memory.erase(other)) {
      if (lifetimes.last_use[other->second.second] >= lifetimes.first_use[id]) {
        fail("b", id, " overlaps b", other->second.second, ".");
      }
    }
    memory[end] = {begin, id};
  }
}

}  // namespace

int64_t arena_bytes_needed(const Routine& routine) {
  std::vector<PlannedBuffer> buffers = routine.buffers;
  return assign_offsets(routine, buffers, 0);
}

// Reuse makes a step wait for the earlier users, so branches get a little memory to delay it.
void lay_out_arena(Draft& draft) {
  constexpr int64_t kSpareShare = 16;
  Routine& routine = draft.routine;
  const bool branches = draft.options.target.is_gpu() && draft.options.optimizations.branches;
  routine.arena_bytes = assign_offsets(routine, routine.buffers,
                                       branches ? arena_bytes_needed(routine) / kSpareShare : 0);
}

const Invariant kDisjointBuffers = {"Buffers that are alive together do not overlap.",
                                    check_disjoint};

}  // namespace plait::internal
