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

// A buffer holds its place from step `first` to step `last`.
struct Tenancy {
  int buffer;
  int64_t bytes;
  int first;
  int last;
  int64_t offset = 0;
};
using Tenancies = std::vector<Tenancy>;

// In the order in which they begin. The most recently dead buffers keep their places while they fit
// into `spare_bytes`.
Tenancies find_tenancies(const Routine& routine, int64_t spare_bytes) {
  const Lifetimes lifetimes = find_lifetimes(routine);
  const auto end = static_cast<int>(routine.steps.size());
  Tenancies tenancies;
  std::vector<size_t> tenancy_of(routine.buffers.size());
  std::deque<size_t> resting;
  int64_t resting_bytes = 0;
  for (int time = 0; time < end; ++time) {
    std::set<int> used;
    for (const Argument& argument : routine.steps[time].arguments) {
      const PlannedBuffer& buffer = routine.buffers[argument.buffer];
      if (buffer.kind == PlannedBuffer::Kind::arena && buffer.elements > 0) {
        used.insert(argument.buffer);
      }
    }
    for (const int id : used) {
      if (lifetimes.first_use[id] == time) {
        tenancy_of[id] = tenancies.size();
        tenancies.push_back({id, aligned_size(routine.buffers[id].bytes()), time, end});
      }
      if (lifetimes.last_use[id] != time) continue;
      const int64_t bytes = tenancies[tenancy_of[id]].bytes;
      resting.insert(bytes > spare_bytes ? resting.begin() : resting.end(), tenancy_of[id]);
      for (resting_bytes += bytes; resting_bytes > spare_bytes; resting.pop_front()) {
        tenancies[resting.front()].last = time;
        resting_bytes -= tenancies[resting.front()].bytes;
      }
    }
  }
  return tenancies;
}

// These two set the offsets, and return the arena's size.
int64_t place_in_turn(Tenancies& tenancies) {
  ArenaAllocator allocator;
  std::multimap<int, const Tenancy*> by_end;
  for (Tenancy& one : tenancies) {
    for (auto next = by_end.begin(); next != by_end.end() && next->first < one.first;
         next = by_end.erase(next)) {
      allocator.release(next->second->offset, next->second->bytes);
    }
    one.offset = allocator.take(one.bytes);
    by_end.emplace(one.last, &one);
  }
  return allocator.size();
}

// Each as low as it fits. That leaves fewer holes where small buffers outlive large ones.
int64_t place_largest_first(Tenancies& tenancies) {
  std::ranges::stable_sort(tenancies, std::greater<>(), [](const Tenancy& one) {
    return std::pair(one.bytes, one.last - one.first);
  });
  std::vector<Tenancy> placed;  // by offset
  int64_t size = 0;
  for (Tenancy& one : tenancies) {
    one.offset = 0;
    for (const Tenancy& other : placed) {
      if (other.offset >= one.offset + one.bytes) break;
      if (other.first <= one.last && one.first <= other.last)
        one.offset = std::max(one.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, one.offset, {}, &Tenancy::offset), one);
    size = std::max(size, one.offset + one.bytes);
  }
  return size;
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
  Tenancies tenancies = find_tenancies(routine, 0);
  return place_in_turn(tenancies);
}

// Reuse makes a step wait for the earlier users, so branches get a little memory to delay it.
void lay_out_arena(Draft& draft) {
  constexpr int64_t kSpareShare = 16;
  constexpr size_t kMaxToSort = 2048;   // It takes time by their square.
  constexpr int64_t kLeastSaving = 32;  // as one part in so many
  Routine& routine = draft.routine;
  const PlanOptions& options = draft.options;
  const bool branches =
      options.target.is_gpu() && options.optimizations.branches && !options.savings;
  Tenancies tenancies =
      find_tenancies(routine, branches ? arena_bytes_needed(routine) / kSpareShare : 0);
  routine.arena_bytes = place_in_turn(tenancies);
  if (tenancies.size() <= kMaxToSort) {
    Tenancies sorted = tenancies;
    if (const int64_t size = place_largest_first(sorted);
        size < routine.arena_bytes - routine.arena_bytes / kLeastSaving) {
      routine.arena_bytes = size;
      tenancies = std::move(sorted);
    }
  }
  for (const Tenancy& one : tenancies) routine.buffers[one.buffer].position = one.offset;
}

const Invariant kDisjointBuffers = {"Buffers that are alive together do not overlap.",
                                    check_disjoint};

}  // namespace plait::internal
