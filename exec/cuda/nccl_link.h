// An NCCL communicator whose waits all come to an end.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "plait/exec/cuda/libraries/nccl/api.h"

namespace plait::internal::cuda {

// A collective spins on the GPU until the other ranks come. Only an abort ends that, and then the
// work behind it runs on wrong numbers. So a thread watches each run, and `check` must follow it.
class NcclLink {
 public:
  explicit NcclLink(const NcclJoin& join);
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;
  ~NcclLink();

  // Calls `call(api, comm)`, which returns NCCL's result. Fails if the link is aborted.
  template <class Call>
  void use(const char* what, const Call& call) {
    const std::lock_guard lock(in_use_);
    check();
    const int result = call(nccl_, comm_);
    check();
    nccl_.check(result, what);
  }

  void start_watching();
  void stop_watching();
  // Fails, with the reason, if the link is aborted.
  void check();
  void abort(const absl::Status& reason) noexcept;

 private:
  void watch();
  absl::Status find_trouble();

  const NcclApi& nccl_;
  int device_;
  std::chrono::milliseconds timeout_;
  NcclApi::Comm comm_ = nullptr;
  std::timed_mutex in_use_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::chrono::steady_clock::time_point> deadline_;  // while a run is watched
  absl::Status trouble_;
  bool is_closing_ = false;
  std::thread watchdog_;
};

}  // namespace plait::internal::cuda
