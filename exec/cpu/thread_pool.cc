#include "plait/exec/cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "plait/graph/core/interrupt.h"

namespace plait::internal {
namespace {

constexpr double kLeastCyclesPerRange = 100'000;
constexpr double kMostCyclesPerRange = 1e8;  // An interrupt is seen between ranges.
constexpr int64_t kRangesPerThread = 8;

class ThreadPool {
 public:
  // Never destroyed, so that programs may run while the process exits.
  static ThreadPool& shared() {
    static ThreadPool* pool = [] {
      // The child of a fork has none of the threads that its condition variables count on.
      pthread_atfork(nullptr, nullptr, [] { new (pool) ThreadPool; });
      return new ThreadPool;
    }();
    return *pool;
  }

  // Runs `job` here, and on up to `workers` other threads that wake before it returns here. While
  // the pool serves another caller, this one works alone.
  void run(int workers, absl::FunctionRef<void()> job) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn.owns_lock()) {
      job();
      return;
    }
    grow_to(workers);
    std::unique_lock lock(mutex_);
    job_ = &job;
    openings_ = workers;
    lock.unlock();
    opened_.notify_all();
    job();
    lock.lock();
    openings_ = 0;
    finished_.wait(lock, [&] { return working_ == 0; });
  }

 private:
  void grow_to(int workers) {
    try {
      for (; size_ < workers; ++size_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;  // The threads that exist do the work.
    }
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      opened_.wait(lock, [&] { return openings_ > 0; });
      --openings_;
      ++working_;
      const absl::FunctionRef<void()>& job = *job_;
      lock.unlock();
      job();
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::mutex turn_;  // guards size_
  int size_ = 0;

  std::mutex mutex_;  // guards the rest
  std::condition_variable opened_;
  std::condition_variable finished_;
  const absl::FunctionRef<void()>* job_ = nullptr;
  int openings_ = 0;
  int working_ = 0;
};

}  // namespace

int count_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void parallel_for(int64_t count, double item_cost, int threads,
                  absl::FunctionRef<void(int64_t, int64_t)> body) {
  const double cycles = static_cast<double>(count) * item_cost;
  const double to_share = threads <= 1 ? 1
                                       : std::min(cycles / kLeastCyclesPerRange,
                                                  static_cast<double>(threads * kRangesPerThread));
  const auto ranges = static_cast<int64_t>(
      std::min(std::max(to_share, cycles / kMostCyclesPerRange), static_cast<double>(count)));
  if (ranges <= 1) {
    body(0, count);
    return;
  }
  const int64_t length = (count + ranges - 1) / ranges;
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  ThreadPool::shared().run(static_cast<int>(std::clamp<int64_t>(threads, 1, ranges)) - 1, [&] {
    try {
      for (int64_t begin = next.fetch_add(length); begin < count; begin = next.fetch_add(length)) {
        poll_interrupt();
        body(begin, std::min(begin + length, count));
      }
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace plait::internal
