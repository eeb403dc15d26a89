#include "plait/exec/parallel/mpi_channel.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

using Clock = std::chrono::steady_clock;
using Handle = MpiLibrary::Handle;
using Kind = Collective::Kind;

constexpr int kFarewellTag = 1;
// A count is an int.
constexpr int64_t kMaxCount = std::numeric_limits<int>::max();
// A wait that has lasted this long is for a late rank, and leaves the core to others between polls.
constexpr auto kEagerPolling = std::chrono::milliseconds(2);
constexpr auto kPause = std::chrono::microseconds(20);
constexpr auto kTimeForFarewells = std::chrono::milliseconds(200);

// What the process must see to when it exits.
struct Channels {
  std::mutex mutex;
  std::set<MpiChannel*> open;
  std::list<std::shared_ptr<void>> never_freed;
  std::atomic<bool> any_is_stuck = false;
};

Channels& channels() {
  static Channels& all = *new Channels();
  return all;
}

template <class T>
T& kept_for_ever(T value) {
  static std::mutex& mutex = *new std::mutex();
  const std::lock_guard lock(mutex);
  auto kept = std::make_shared<T>(std::move(value));
  channels().never_freed.push_back(kept);
  return *kept;
}

bool is_finalized(const MpiLibrary& mpi) {
  int flag = 0;
  mpi.finalized(&flag);
  return flag != 0;
}

// MPI_Finalize waits for all ranks. A process that exits without it makes mpirun end the others.
void at_exit(int status, void* library) {
  const auto& mpi = *static_cast<const MpiLibrary*>(library);
  const std::lock_guard lock(channels().mutex);
  for (MpiChannel* channel : channels().open) {
    channel->say_farewell(absl::StrCat("it has exited with status ", status, "."));
  }
  if (mpi.is_ours && status == 0 && !channels().any_is_stuck && !is_finalized(mpi)) mpi.finalize();
}

}  // namespace

MpiChannel::MpiChannel(const Launch& launch, std::chrono::milliseconds timeout)
    : mpi_(MpiLibrary::get(launch)), timeout_(timeout) {
  static std::once_flag once;
  std::call_once(once, [this] { on_exit(at_exit, const_cast<MpiLibrary*>(&mpi_)); });
  if (is_finalized(mpi_)) fail_with(absl::StatusCode::kFailedPrecondition, "MPI is finalized.");
  mpi_.check(mpi_.comm_rank(mpi_.world, &rank_));
  mpi_.check(mpi_.comm_size(mpi_.world, &ranks_));
  if (ranks_ != launch.ranks) {
    fail_with(absl::StatusCode::kFailedPrecondition, "mpirun has started ", launch.ranks,
              " ranks, but the MPI library sees ", ranks_, ". They must be of the same MPI.");
  }
  // The copy is never freed, or a later one could get a farewell that was meant for it.
  Handle& copy = kept_for_ever(Handle{0});
  Handle request = 0;
  mpi_.check(mpi_.comm_idup(mpi_.world, &copy, &request));
  finish(request);
  comm_ = copy;
  mpi_.check(mpi_.comm_set_errhandler(comm_, mpi_.errors_return));
  const std::lock_guard lock(channels().mutex);
  channels().open.insert(this);
}

MpiChannel::~MpiChannel() {
  {
    const std::lock_guard lock(channels().mutex);
    channels().open.erase(this);
  }
  say_farewell("it has destroyed its communicator.");
  if (is_in_collective_) kept_for_ever(std::pair(std::move(outgoing_), std::move(incoming_)));
}

void MpiChannel::run(const Collective& call, const std::vector<void*>& arguments) {
  if (is_in_collective_ || has_left_ || is_finalized(mpi_)) {
    fail_with(absl::StatusCode::kUnavailable, "the link to the other ranks has ended.");
  }
  const int64_t width = size_of(call.dtype);
  const auto target_bytes = [&](int64_t elements) {
    if (call.kind == Kind::all_reduce) return elements * width;
    return call.kind == Kind::all_gather ? elements * width * ranks_ : elements * width / ranks_;
  };
  int64_t elements = 0;
  for (const int64_t count : call.elements) elements += count;
  outgoing_.resize(std::max<size_t>(outgoing_.size(), elements * width));
  incoming_.resize(std::max<size_t>(incoming_.size(), target_bytes(elements)));

  std::byte* place = outgoing_.data();
  for (size_t i = 0; i < call.elements.size(); ++i) {
    std::memcpy(place, arguments[2 * i], call.elements[i] * width);
    place += call.elements[i] * width;
  }
  transfer(call, elements);
  place = incoming_.data();
  for (size_t i = 0; i < call.elements.size(); ++i) {
    std::memcpy(arguments[2 * i + 1], place, target_bytes(call.elements[i]));
    place += target_bytes(call.elements[i]);
  }
}

void MpiChannel::transfer(const Collective& call, int64_t elements) {
  const int64_t width = size_of(call.dtype);
  const auto complete = [this](const auto& start) {
    is_in_collective_ = true;
    Handle request = 0;
    mpi_.check(start(&request));
    finish(request);
    is_in_collective_ = false;
    ++finished_;
  };
  if (call.kind == Kind::all_reduce) {
    const int64_t most = kMaxCount / width;
    for (int64_t first = 0; first < elements; first += most) {
      complete([&](Handle* request) {
        return mpi_.iallreduce(&outgoing_[first * width], &incoming_[first * width],
                               static_cast<int>(std::min(most, elements - first)),
                               mpi_.datatype(call.dtype), mpi_.sum, comm_, request);
      });
    }
    return;
  }
  if (elements * width * (call.kind == Kind::all_gather ? ranks_ : 1) > kMaxCount) {
    fail_with(absl::StatusCode::kUnimplemented,
              "on MPI, all_gather and reduce_scatter are limited to tensors of less than 2 GiB.");
  }
  complete([&](Handle* request) {
    if (call.kind == Kind::reduce_scatter) {
      return mpi_.ireduce_scatter_block(outgoing_.data(), incoming_.data(),
                                        static_cast<int>(elements / ranks_),
                                        mpi_.datatype(call.dtype), mpi_.sum, comm_, request);
    }
    const auto bytes = static_cast<int>(elements * width);
    return mpi_.iallgather(outgoing_.data(), bytes, mpi_.byte, incoming_.data(), bytes, mpi_.byte,
                           comm_, request);
  });
}

void MpiChannel::finish(Handle request) {
  const Clock::time_point start = Clock::now();
  try {
    for (;;) {
      int is_done = 0;
      MpiLibrary::Status status = {};
      mpi_.check(mpi_.test(&request, &is_done, &status));
      if (is_done != 0) return;
      check_others();
      const auto waited =
          std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
      if (waited > timeout_) {
        fail_with(absl::StatusCode::kDeadlineExceeded, "another rank has not answered in ",
                  timeout_.count(), " ms. If it is only slow, raise JoinOptions::timeout.");
      }
      if (waited < kEagerPolling) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(kPause);
      }
    }
  } catch (...) {
    channels().any_is_stuck = true;
    throw;
  }
}

void MpiChannel::check_others() {
  if (is_interrupted_) fail_with(absl::StatusCode::kCancelled, "this rank has left.");
  if (comm_ == 0) return;
  int has_news = 0;
  MpiLibrary::Status status = {};
  mpi_.check(mpi_.iprobe(mpi_.any_source, kFarewellTag, comm_, &has_news, &status));
  if (has_news != 0) {
    Farewell news;
    mpi_.check(
        mpi_.recv(&news, sizeof news, mpi_.byte, mpi_.any_source, kFarewellTag, comm_, &status));
    if (!first_to_leave_ || news.finished < first_to_leave_->finished) first_to_leave_ = news;
  }
  // A rank that has finished this collective has sent all that it had to.
  if (!first_to_leave_ || first_to_leave_->finished > finished_) return;
  fail_with(absl::StatusCode::kUnavailable, "rank ", first_to_leave_->rank,
            " has left the job: ", first_to_leave_->reason.data());
}

void MpiChannel::say_farewell(const std::string& reason) noexcept {
  if (std::exchange(has_left_, true) || is_finalized(mpi_)) return;
  Farewell& message = kept_for_ever(Farewell{finished_, rank_});
  reason.copy(message.reason.data(), message.reason.size() - 1);
  const Clock::time_point deadline = Clock::now() + kTimeForFarewells;
  for (int other = 0; other < ranks_; ++other) {
    Handle request = 0;
    if (other == rank_ || mpi_.isend(&message, sizeof message, mpi_.byte, other, kFarewellTag,
                                     comm_, &request) != 0) {
      continue;
    }
    MpiLibrary::Status status = {};
    int is_sent = 0;
    while (mpi_.test(&request, &is_sent, &status) == 0 && is_sent == 0 && Clock::now() < deadline) {
      std::this_thread::yield();
    }
  }
}

}  // namespace plait::internal
