#include "plait/exec/cuda/compilation.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "plait/exec/cuda/libraries/nvrtc/nvrtc.h"
#include "plait/graph/core/interrupt.h"

namespace plait::internal::cuda {

Compilation::~Compilation() {
  const std::lock_guard lock(mutex_);
  waiting_.clear();
}

void Compilation::start(const std::vector<std::string>& sources) {
  if (sources.empty()) return;  // A plan with no kernels of its own does without NVRTC.
  const CompileTarget target = target_for(architecture_, known_architectures());
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  const std::lock_guard lock(mutex_);
  for (const std::string& source : sources) {
    const auto [entry, is_new] = images_.try_emplace(source);
    if (!is_new) continue;
    entry->second =
        waiting_
            .emplace_back([&text = entry->first, target] { return compile_module(text, target); })
            .get_future();
    if (working_ == cores) continue;
    workers_.push_back(std::async(std::launch::async, [this] { work(); }));
    ++working_;
  }
}

void Compilation::work() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    std::packaged_task<std::string()> task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
  --working_;
}

const std::string& Compilation::image_of(const std::string& source) const {
  constexpr std::chrono::milliseconds kPollingInterval(50);
  const std::shared_future<std::string>& image = images_.at(source);
  while (image.wait_for(kPollingInterval) != std::future_status::ready) poll_interrupt();
  return image.get();
}

}  // namespace plait::internal::cuda
