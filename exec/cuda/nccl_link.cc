#include "plait/exec/cuda/nccl_link.h"

#include <future>
#include <tuple>
#include <utility>

#include "plait/exec/cuda/context.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kPollingInterval = std::chrono::milliseconds(50);
// A call that takes longer is waiting for a rank, and only the abort will end it.
constexpr auto kLongestCall = std::chrono::seconds(1);
constexpr int kInProgress = 7;

// For the calls of NCCL that wait for other ranks without a limit. If one is late, its thread is
// left behind.
template <class Call>
auto within(std::chrono::milliseconds timeout, int device, Call call) {
  std::packaged_task task([device, call] {
    const DeviceScope scope(device);
    return call();
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  const bool is_ready = result.wait_for(timeout) == std::future_status::ready;
  return is_ready ? std::optional(result.get()) : std::nullopt;
}

NcclApi::Comm connect(const NcclApi& nccl, const NcclJoin& join) {
  NcclApi::Id id = {};
  join.id.copy(id.bytes.data(), id.bytes.size());
  const auto comm =
      within(join.timeout, join.device, [&nccl, id, rank = join.rank, ranks = join.ranks] {
        NcclApi::Comm made = nullptr;
        nccl.check(nccl.comm_init_rank(&made, ranks, id, rank),
                   "to join the ranks, which each need a GPU");
        return made;
      });
  if (comm) return *comm;
  fail_with(absl::StatusCode::kDeadlineExceeded, "join: not all ", join.ranks,
            " ranks have come in ", join.timeout.count(), " ms.");
}

}  // namespace

NcclLink::NcclLink(const NcclJoin& join)
    : nccl_(NcclApi::get()),
      device_(join.device),
      timeout_(join.timeout),
      comm_(connect(nccl_, join)),
      watchdog_([this] { watch(); }) {
  watch_for_exit();
}

NcclLink::~NcclLink() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  watchdog_.join();
  if (!trouble_.ok() || process_is_exiting()) return;
  // Unlike an abort, this still sends what other ranks are waiting for.
  std::ignore = guarded([&] {
    within(timeout_, device_, [&nccl = nccl_, comm = comm_] { return nccl.comm_destroy(comm); });
  });
}

void NcclLink::start_watching() {
  const std::lock_guard lock(mutex_);
  deadline_ = Clock::now() + timeout_;
}

void NcclLink::stop_watching() {
  const std::lock_guard lock(mutex_);
  deadline_.reset();
}

void NcclLink::check() {
  const std::lock_guard lock(mutex_);
  throw_if_error(trouble_);
}

void NcclLink::abort(const absl::Status& reason) noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (!trouble_.ok()) return;
    trouble_ = reason;
  }
  const std::unique_lock between_calls(in_use_, kLongestCall);
  const DeviceScope scope(device_);
  nccl_.comm_abort(comm_);
}

// Needs the mutex, which keeps an abort from freeing the communicator.
absl::Status NcclLink::find_trouble() {
  if (!deadline_ || !trouble_.ok()) return absl::OkStatus();
  return guarded([&] {
    int result = 0;
    nccl_.check(nccl_.comm_get_async_error(comm_, &result), "to give its state");
    if (result != kInProgress) nccl_.check(result, "in a run, and another rank may be gone");
    if (Clock::now() < *deadline_) return;
    fail_with(absl::StatusCode::kDeadlineExceeded, "the ranks have not finished a run in ",
              timeout_.count(), " ms. If they are only slow, raise JoinOptions::timeout.");
  });
}

void NcclLink::watch() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kPollingInterval, [this] { return is_closing_; })) {
    const absl::Status trouble = find_trouble();
    if (trouble.ok()) continue;
    lock.unlock();
    abort(trouble);
    lock.lock();
  }
}

}  // namespace plait::internal::cuda
