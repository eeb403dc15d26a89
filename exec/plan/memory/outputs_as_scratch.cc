// A backward pass needs the most memory at its start, when none of its gradients is written yet.
// This moves buffers that are alive at the arena's peak into outputs that are written after them.
#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <vector>

#include "plait/exec/plan/memory/passes.h"

namespace plait::internal {
namespace {

// Smaller buffers save nothing worth a step's wait for them.
constexpr int64_t kMinBytes = 64 << 10;
// How many outputs, the smallest that fit, a buffer tries. It keeps the search linear.
constexpr int kMaxOutputsTried = 256;

struct Output {
  int buffer = 0;
  int64_t used_bytes = 0;
};

int peak_time(const Routine& routine, const Lifetimes& lifetimes) {
  std::vector<int64_t> alive(routine.steps.size() + 1);
  for (size_t id = 0; id < routine.buffers.size(); ++id) {
    const PlannedBuffer& buffer = routine.buffers[id];
    if (buffer.kind != PlannedBuffer::Kind::arena || lifetimes.first_use[id] == kNeverUsed)
      continue;
    alive[lifetimes.first_use[id]] += buffer.bytes();
    alive[lifetimes.last_use[id] + 1] -= buffer.bytes();
  }
  std::partial_sum(alive.begin(), alive.end(), alive.begin());
  return static_cast<int>(std::ranges::max_element(alive) - alive.begin());
}

}  // namespace

void use_outputs_as_scratch(Draft& draft) {
  Routine& routine = draft.routine;
  const Lifetimes lifetimes = find_lifetimes(routine);
  const int peak = peak_time(routine, lifetimes);
  std::vector<int> temporaries;
  std::multimap<int64_t, Output> outputs;  // by free bytes
  for (int id = 0; id < std::ssize(routine.buffers); ++id) {
    const PlannedBuffer& buffer = routine.buffers[id];
    if (buffer.bytes() < kMinBytes || lifetimes.last_use[id] < peak) continue;
    const bool is_written = lifetimes.first_use[id] <= peak;
    if (buffer.kind == PlannedBuffer::Kind::arena && is_written) temporaries.push_back(id);
    if (buffer.kind == PlannedBuffer::Kind::output && !is_written) {
      outputs.emplace(buffer.bytes(), Output{id});
    }
  }
  // Those that live longest have the fewest outputs to choose from.
  std::ranges::stable_sort(temporaries, std::greater<>(),
                           [&](int id) { return lifetimes.last_use[id]; });
  for (const int id : temporaries) {
    PlannedBuffer& temporary = routine.buffers[id];
    const int64_t bytes = aligned_size(temporary.bytes());
    auto entry = outputs.lower_bound(bytes);
    for (int tried = 0; entry != outputs.end() && tried < kMaxOutputsTried; ++entry, ++tried) {
      const auto [free_bytes, output] = *entry;
      if (lifetimes.first_use[output.buffer] <= lifetimes.last_use[id]) continue;
      temporary.kind = PlannedBuffer::Kind::output;
      temporary.position = routine.buffers[output.buffer].position;
      temporary.scratch_offset = output.used_bytes;
      outputs.erase(entry);
      outputs.emplace(free_bytes - bytes, Output{output.buffer, output.used_bytes + bytes});
      break;
    }
  }
}

}  // namespace plait::internal
