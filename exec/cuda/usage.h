#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "plait/exec/cuda/queue.h"

namespace plait::internal::cuda {

// Which queues have used a piece of memory. It makes a queue wait for the others just where it
// must: readers do not wait for each other. Thread-safe, and nearly free while one queue does all.
class Usage {
 public:
  // Call these before queuing the work.
  void before_read(Queue& queue) {
    if (sole_user_.load(std::memory_order_acquire) != &queue) add_reader(queue);
  }
  void before_write(Queue& queue) {
    if (sole_user_.load(std::memory_order_acquire) != &queue) set_writer(queue, false);
  }
  // As a write, for the caller's own work. The errors of the run before it stay with the memory.
  void before_lending(Queue& queue) { set_writer(queue, true); }

  // Null if there has been none.
  std::shared_ptr<Queue> writer();
  // Of the last run that wrote, if the memory has since been lent to another queue.
  std::shared_ptr<Queue> lender();

  // Waits on the host for all the work.
  void finish() noexcept;

 private:
  void add_reader(Queue& queue);
  void set_writer(Queue& queue, bool lends);

  std::atomic<Queue*> sole_user_ = nullptr;  // the writer, if there is no reader and no lender
  std::mutex mutex_;
  std::shared_ptr<Queue> writer_;
  std::shared_ptr<Queue> lender_;
  std::vector<std::shared_ptr<Queue>> readers_;  // since the write, but for the writer
};

}  // namespace plait::internal::cuda
