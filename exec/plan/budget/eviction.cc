// Plays the jobs through with memory as a cache. When that is full, it drops the buffer that is
// cheapest to make again for its size and for the time until it is needed. The price includes the
// dropped buffers that are made from it, which leaves checkpoints at even distances.
#include "plait/exec/plan/budget/eviction.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "plait/graph/core/interrupt.h"

namespace plait::internal {
namespace {

constexpr int kNever = std::numeric_limits<int>::max();
constexpr double kImpossible = std::numeric_limits<double>::infinity();
// Of all repeats, as a multiple of the jobs' own time.
constexpr double kMaxRepeatedWork = 3;
// A buffer that does less than one part in so many of what is needed stays.
constexpr int64_t kLeastShare = 256;
// These two bound the work for a long routine. It frees a little more than it must, and looks at
// only some of its buffers.
constexpr size_t kLongRoutine = 2048;
constexpr size_t kMaxCandidates = 256;

class Simulation {
 public:
  Simulation(int64_t limit, const std::vector<Job>& jobs, const std::vector<int64_t>& bytes)
      : limit_(limit), jobs_(jobs), buffers_(bytes.size()), states_(jobs.size()) {
    for (size_t id = 0; id < bytes.size(); ++id) buffers_[id].bytes = bytes[id];
    for (int job = 0; job < std::ssize(jobs); ++job) {
      for (const int id : jobs[job].reads) buffers_[id].readers.push_back(job);
      for (const int id : jobs[job].writes) {
        buffers_[id].can_remake = buffers_[id].writer == kNever && jobs[job].can_repeat;
        buffers_[id].writer = job;
      }
      seconds_left_ += kMaxRepeatedWork * jobs[job].seconds;
    }
  }

  std::optional<std::vector<JobRun>> run() {
    for (now_ = 0; now_ < std::ssize(jobs_); ++now_) {
      poll_interrupt();
      for (start(now_); !waiting_.empty();) {
        const std::vector<int>& reads = jobs_[waiting_.back()].reads;
        const auto missing = std::ranges::find_if(reads, [&](int id) { return !is_held(id); });
        if (missing == reads.end()) {
          finish();
        } else {
          start(buffers_[*missing].writer);
        }
        if (seconds_left_ < 0) return std::nullopt;
      }
    }
    return std::move(order_);
  }

 private:
  struct Buffer {
    int64_t bytes = 0;
    int writer = kNever;
    bool can_remake = false;
    std::vector<int> readers;
    bool is_held = false;
    int locks = 0;
    int needed_at = kNever;  // itself, or to make a dropped buffer again
  };

  struct JobState {
    int needed_at = kNever;  // as a repeat
    int64_t visit = 0;
  };

  bool is_held(int id) const { return buffers_[id].is_held; }

  int next_use(int id) const {
    const std::vector<int>& readers = buffers_[id].readers;
    const auto next = std::ranges::lower_bound(readers, now_);
    return next == readers.end() ? kNever : *next;
  }

  void start(int job) {
    waiting_.push_back(job);
    for (const int id : jobs_[job].reads) ++buffers_[id].locks;
  }

  void finish() {
    const Job& job = jobs_[waiting_.back()];
    JobRun run = {.job = waiting_.back(), .is_repeat = waiting_.size() > 1};
    int64_t bytes = 0;
    for (const int id : job.writes) {
      if (run.is_repeat || !is_held(id)) bytes += buffers_[id].bytes;
    }
    make_room(bytes);
    for (const int id : job.writes) {
      if (is_held(id) || (run.is_repeat && !buffers_[id].can_remake)) continue;
      buffers_[id].is_held = true;
      held_.insert(id);
      held_bytes_ += buffers_[id].bytes;
      dropped_.erase(id);
      if (run.is_repeat) run.restores.push_back(id);
    }
    for (const int id : job.reads) --buffers_[id].locks;
    if (run.is_repeat) seconds_left_ -= job.seconds;
    order_.push_back(std::move(run));
    waiting_.pop_back();
  }

  void drop(int id) {
    buffers_[id].is_held = false;
    held_.erase(id);
    held_bytes_ -= buffers_[id].bytes;
    if (next_use(id) != kNever) dropped_.insert(id);
  }

  void make_room(int64_t bytes) {
    if (held_bytes_ + bytes <= limit_) return;
    find_needs();
    for (const int id : std::vector(held_.begin(), held_.end())) {
      if (buffers_[id].needed_at == kNever && buffers_[id].locks == 0) drop(id);
    }
    const int64_t goal = jobs_.size() > kLongRoutine ? limit_ - limit_ / 32 : limit_;
    if (held_bytes_ + bytes <= limit_) return;
    while (held_bytes_ + bytes > goal) {
      const std::optional<int> id = cheapest((held_bytes_ + bytes - limit_) / kLeastShare);
      if (!id) return;
      drop(*id);
      note_need(*id, buffers_[*id].needed_at);
    }
  }

  void find_needs() {
    for (const int job : std::exchange(needed_jobs_, {})) states_[job].needed_at = kNever;
    for (const int id : held_) buffers_[id].needed_at = next_use(id);
    std::vector<std::pair<int, int>> by_time;
    for (const int id : dropped_) by_time.emplace_back(next_use(id), id);
    std::ranges::sort(by_time);
    for (const auto& [time, id] : by_time) note_need(id, time);
  }

  // Of all that it takes to make the dropped buffer `id` again.
  void note_need(int id, int time) {
    for (std::vector<int> pending = {id}; !pending.empty();) {
      Buffer& buffer = buffers_[pending.back()];
      pending.pop_back();
      if (buffer.is_held) {
        buffer.needed_at = std::min(buffer.needed_at, time);
      } else if (int& needed_at = states_[buffer.writer].needed_at; time < needed_at) {
        needed_at = time;
        needed_jobs_.push_back(buffer.writer);
        const std::vector<int>& reads = jobs_[buffer.writer].reads;
        pending.insert(pending.end(), reads.begin(), reads.end());
      }
    }
  }

  std::optional<int> cheapest(int64_t least_bytes) {
    std::vector<int> candidates;
    for (const int id : held_) {
      const Buffer& buffer = buffers_[id];
      if (buffer.can_remake && buffer.locks == 0 && buffer.bytes >= least_bytes)
        candidates.push_back(id);
    }
    const size_t stride = candidates.size() / kMaxCandidates + 1;
    std::optional<int> best;
    double best_price = kImpossible;
    for (size_t i = ++searches_ % stride; i < candidates.size(); i += stride) {
      const Buffer& buffer = buffers_[candidates[i]];
      const double gain = static_cast<double>(buffer.bytes) * (buffer.needed_at - now_ + 1.0);
      const double price = seconds_at_stake(candidates[i], best_price * gain) / gain;
      if (price >= best_price) continue;
      best_price = price;
      best = candidates[i];
    }
    return best;
  }

  // Of the jobs that would make a held buffer again, and of the repeats that depend on it. Past
  // `enough` it gives up.
  double seconds_at_stake(int id, double enough) {
    ++visit_;
    double seconds = 0;
    const auto is_new = [&](int job) {
      if (std::exchange(states_[job].visit, visit_) == visit_) return false;
      seconds += jobs_[job].seconds;
      return true;
    };
    for (pending_ = {id}; !pending_.empty();) {
      const Buffer& buffer = buffers_[pending_.back()];
      pending_.pop_back();
      if (!buffer.can_remake || seconds > enough) return kImpossible;
      if (is_new(buffer.writer)) push_missing(jobs_[buffer.writer].reads);
    }
    for (pending_ = {id}; !pending_.empty();) {
      const Buffer& buffer = buffers_[pending_.back()];
      pending_.pop_back();
      if (seconds > enough) return kImpossible;
      for (const int reader : buffer.readers) {
        if (states_[reader].needed_at != kNever && is_new(reader))
          push_missing(jobs_[reader].writes);
      }
    }
    return seconds;
  }

  void push_missing(const std::vector<int>& ids) {
    for (const int id : ids) {
      if (!is_held(id)) pending_.push_back(id);
    }
  }

  int64_t limit_;
  const std::vector<Job>& jobs_;
  std::vector<Buffer> buffers_;
  std::vector<JobState> states_;
  double seconds_left_ = 0;

  int now_ = 0;
  std::vector<int> waiting_;  // job `now_`, and the repeats that it waits for
  std::set<int> held_;
  int64_t held_bytes_ = 0;
  std::set<int> dropped_;  // that a later job reads; each can be made again
  std::vector<int> needed_jobs_;
  std::vector<JobRun> order_;

  size_t searches_ = 0;
  int64_t visit_ = 0;
  std::vector<int> pending_;
};

}  // namespace

std::optional<std::vector<JobRun>> order_within(int64_t limit, const std::vector<Job>& jobs,
                                                const std::vector<int64_t>& bytes) {
  return Simulation(limit, jobs, bytes).run();
}

}  // namespace plait::internal
