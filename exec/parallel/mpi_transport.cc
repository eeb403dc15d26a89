#include "plait/exec/parallel/mpi_transport.h"

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "plait/exec/parallel/mpi_channel.h"
#include "plait/exec/parallel/transport.h"

namespace plait::internal {
namespace {

// MPI moves data only while it is being called, so a thread does that beside the program's steps.
class MpiTransport final : public Transport {
 public:
  MpiTransport(const Launch& launch, std::chrono::milliseconds timeout)
      : channel_(launch, timeout) {
    if (channel_.library().is_thread_safe) worker_ = std::thread([this] { work(); });
  }

  ~MpiTransport() override { stop_worker(); }

  const MpiChannel& channel() const { return channel_; }

  void start(const Collective& call, std::span<void* const> arguments, void* /*stream*/) override {
    Job job = {call, {arguments.begin(), arguments.end()}};
    if (!worker_.joinable()) {
      channel_.run(job.call, job.arguments);
      return;
    }
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    job_in_slot_[call.slot] = ++started_;
    changed_.notify_all();
  }

  void wait(const Collective& call, void* /*stream*/) override {
    wait_for(job_in_slot_[call.slot]);
  }

  std::vector<uint64_t> exchange(uint64_t word) override {
    wait_for(started_);
    std::vector<uint64_t> words(channel_.ranks());
    channel_.run({.kind = Collective::Kind::all_gather, .dtype = i64, .elements = {1}},
                 {&word, words.data()});
    return words;
  }

  void leave(const std::string& reason) noexcept override {
    stop_worker();
    channel_.say_farewell(reason);
  }

 private:
  struct Job {
    Collective call;
    std::vector<void*> arguments;
  };

  void wait_for(uint64_t job) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ >= job || error_ != nullptr; });
    if (finished_ < job) std::rethrow_exception(error_);
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (error_ == nullptr) {
      changed_.wait(lock, [&] { return is_stopping_ || !jobs_.empty(); });
      if (is_stopping_) return;
      const Job job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      try {
        channel_.run(job.call, job.arguments);
        lock.lock();
        ++finished_;
      } catch (...) {
        lock.lock();
        error_ = std::current_exception();
      }
      changed_.notify_all();
    }
  }

  void stop_worker() {
    if (!worker_.joinable()) return;
    channel_.interrupt();
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_all();
    worker_.join();
  }

  MpiChannel channel_;
  std::map<size_t, uint64_t> job_in_slot_;
  uint64_t started_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  uint64_t finished_ = 0;
  std::exception_ptr error_;
  bool is_stopping_ = false;
  std::thread worker_;
};

}  // namespace

Communicator join_by_mpi(const Launch& launch, std::chrono::milliseconds timeout) {
  const auto transport = std::make_shared<MpiTransport>(launch, timeout);
  const MpiChannel& channel = transport->channel();
  return CommunicatorAccess::make(transport, channel.rank(), channel.ranks(), cpu());
}

}  // namespace plait::internal
