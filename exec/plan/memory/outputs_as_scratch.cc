#include "plait/exec/plan/memory/outputs_as_scratch.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <vector>

#include "plait/exec/plan/memory/arena.h"

namespace plait::internal {
namespace {

// Smaller buffers save nothing worth a step's wait for them.
constexpr int64_t kMinLodgerBytes = 64 << 10;
// How many outputs, the smallest that fit, a buffer asks. It keeps the search linear.
constexpr int kMaxHostsAsked = 256;

struct Host {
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

void lodge_in_outputs(Routine& routine) {
  const Lifetimes lifetimes = find_lifetimes(routine);
  const int peak = peak_time(routine, lifetimes);
  std::vector<int> lodgers;
  std::multimap<int64_t, Host> hosts;  // by free bytes
  for (int id = 0; id < std::ssize(routine.buffers); ++id) {
    const PlannedBuffer& buffer = routine.buffers[id];
    if (buffer.bytes() < kMinLodgerBytes || lifetimes.last_use[id] < peak) continue;
    const bool is_written = lifetimes.first_use[id] <= peak;
    if (buffer.kind == PlannedBuffer::Kind::arena && is_written) lodgers.push_back(id);
    if (buffer.kind == PlannedBuffer::Kind::output && !is_written) {
      hosts.emplace(buffer.bytes(), Host{id});
    }
  }
  // Those that live longest have the fewest outputs to choose from.
  std::ranges::stable_sort(lodgers, std::greater<>(),
                           [&](int id) { return lifetimes.last_use[id]; });
  for (const int id : lodgers) {
    PlannedBuffer& lodger = routine.buffers[id];
    const int64_t bytes = aligned_size(lodger.bytes());
    auto entry = hosts.lower_bound(bytes);
    for (int asked = 0; entry != hosts.end() && asked < kMaxHostsAsked; ++entry, ++asked) {
      const auto [free_bytes, host] = *entry;
      if (lifetimes.first_use[host.buffer] <= lifetimes.last_use[id]) continue;
      lodger.kind = PlannedBuffer::Kind::output;
      lodger.position = routine.buffers[host.buffer].position;
      lodger.lodges_at = host.used_bytes;
      hosts.erase(entry);
      hosts.emplace(free_bytes - bytes, Host{host.buffer, host.used_bytes + bytes});
      break;
    }
  }
}

}  // namespace plait::internal
