#include "plait/exec/plan/arena.h"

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

}  // namespace

void lay_out_arena(Routine& routine) {
  std::vector<std::set<int>> used(routine.steps.size());
  std::vector<size_t> last_use(routine.buffers.size());
  for (size_t step = 0; step < routine.steps.size(); ++step) {
    for (const Argument& argument : routine.steps[step].arguments) {
      const PlannedBuffer& buffer = routine.buffers[argument.buffer];
      if (buffer.kind != PlannedBuffer::Kind::arena || buffer.elements == 0) continue;
      used[step].insert(argument.buffer);
      last_use[argument.buffer] = step;
    }
  }
  ArenaAllocator allocator;
  std::vector<bool> placed(routine.buffers.size());
  for (size_t step = 0; step < routine.steps.size(); ++step) {
    for (const int id : used[step]) {
      if (!placed[id])
        routine.buffers[id].position = allocator.take(aligned_bytes(routine.buffers[id]));
      placed[id] = true;
    }
    for (const int id : used[step]) {
      const PlannedBuffer& buffer = routine.buffers[id];
      if (last_use[id] == step) allocator.release(buffer.position, aligned_bytes(buffer));
    }
  }
  routine.arena_bytes = allocator.size();
}

}  // namespace plait::internal
