#include "plait/tests/parallel/thread_ranks.h"

#include <condition_variable>
#include <cstring>
#include <deque>
#include <exception>
#include <map>
#include <thread>

#include "plait/exec/parallel/transport.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"

namespace plait::test {
namespace {

using internal::Collective;
using Bytes = std::string;

struct Meeting {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<int64_t, std::map<int, Bytes>> rounds;  // by round and rank
  std::map<int, int64_t> left_before;              // the round, by rank
};

class ThreadTransport final : public internal::Transport {
 public:
  ThreadTransport(Meeting& meeting, int rank, int ranks)
      : meeting_(meeting), rank_(rank), ranks_(ranks) {}

  void start(const Collective& call, std::span<void* const> arguments, void*) override {
    for (size_t i = 0; i < call.elements.size(); ++i) {
      if (arguments[2 * i] == arguments[2 * i + 1]) continue;
      std::memset(arguments[2 * i + 1], 0xff, target_elements(call, i) * size_of(call.dtype));
    }
    started_.push_back({call, {arguments.begin(), arguments.end()}});
  }

  void wait(const Collective& call, void*) override {
    const auto is_it = [&](const Job& job) { return job.call.slot == call.slot; };
    while (std::ranges::any_of(started_, is_it)) finish_oldest();
  }

  std::vector<uint64_t> exchange(uint64_t word) override {
    while (!started_.empty()) finish_oldest();
    std::vector<uint64_t> words;
    for (const auto& [rank, text] : meet(std::to_string(word))) words.push_back(std::stoull(text));
    return words;
  }

  void leave(const std::string&) noexcept override {
    const std::lock_guard lock(meeting_.mutex);
    meeting_.left_before.emplace(rank_, round_);
    meeting_.changed.notify_all();
  }

 private:
  struct Job {
    Collective call;
    std::vector<void*> arguments;
  };

  int64_t target_elements(const Collective& call, size_t i) const {
    if (call.kind == Collective::Kind::all_gather) return call.elements[i] * ranks_;
    return call.elements[i] / (call.kind == Collective::Kind::reduce_scatter ? ranks_ : 1);
  }

  std::map<int, Bytes> meet(Bytes own) {
    std::unique_lock lock(meeting_.mutex);
    std::map<int, Bytes>& all = meeting_.rounds[round_];
    all[rank_] = std::move(own);
    meeting_.changed.notify_all();
    const auto has_left = [&](const auto& entry) { return entry.second <= round_; };
    meeting_.changed.wait(lock, [&] {
      return std::ssize(all) == ranks_ || std::ranges::any_of(meeting_.left_before, has_left);
    });
    if (std::ssize(all) < ranks_) {
      internal::fail_with(absl::StatusCode::kUnavailable, "another rank has left.");
    }
    ++round_;
    return all;
  }

  template <class T>
  static void add_up(const std::map<int, Bytes>& all, int64_t first, int64_t count, void* target) {
    std::fill_n(static_cast<T*>(target), count, T(0));
    for (const auto& [rank, bytes] : all) {
      for (int64_t i = 0; i < count; ++i) {
        T term;
        std::memcpy(&term, &bytes.at((first + i) * sizeof(T)), sizeof(T));
        static_cast<T*>(target)[i] += term;
      }
    }
  }

  void finish_oldest() {
    const auto [call, arguments] = started_.front();
    started_.pop_front();
    for (size_t i = 0; i < call.elements.size(); ++i) {
      const size_t size = call.elements[i] * size_of(call.dtype);
      const auto all = meet(Bytes(static_cast<const char*>(arguments[2 * i]), size));
      char* target = static_cast<char*>(arguments[2 * i + 1]);
      if (call.kind == Collective::Kind::all_gather) {
        for (const auto& [rank, bytes] : all) bytes.copy(target + rank * size, size);
        continue;
      }
      const int64_t count = target_elements(call, i);
      const std::map<DType, decltype(&add_up<float>)> adders = {{f32, add_up<float>},
                                                                {f64, add_up<double>},
                                                                {i32, add_up<uint32_t>},
                                                                {u32, add_up<uint32_t>},
                                                                {i64, add_up<uint64_t>}};
      adders.at(call.dtype)(all, call.kind == Collective::Kind::all_reduce ? 0 : rank_ * count,
                            count, target);
    }
  }

  Meeting& meeting_;
  int rank_;
  int ranks_;
  int64_t round_ = 0;
  std::deque<Job> started_;
};

}  // namespace

void on_ranks(int ranks, const std::function<void(const Communicator&)>& body) {
  Meeting meeting;
  std::exception_ptr first_failure;
  const auto be_rank = [&](int rank) {
    const auto transport = std::make_shared<ThreadTransport>(meeting, rank, ranks);
    try {
      body(internal::CommunicatorAccess::make(transport, rank, ranks, cpu()));
    } catch (...) {
      const std::lock_guard lock(meeting.mutex);
      if (first_failure == nullptr) first_failure = std::current_exception();
    }
    transport->leave("");
  };
  {
    std::vector<std::jthread> threads;
    for (int rank = 1; rank < ranks; ++rank) threads.emplace_back(be_rank, rank);
    be_rank(0);
  }
  if (first_failure != nullptr) std::rethrow_exception(first_failure);
}

}  // namespace plait::test
