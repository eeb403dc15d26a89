#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plait/exec/cuda/handles.h"

namespace plait::internal::cuda {

// What all programs and arrays on one device share. All their work goes through one stream, so
// memory may be reused as soon as the host lets go of it. Thread-safe, and never destroyed.
class Context {
 public:
  // Fails if the device cannot be used.
  static Context& of(int index);

  int index() const { return index_; }
  int compute_capability() const { return compute_capability_; }
  cudaStream_t stream() const { return stream_.get(); }

  // The caller may overwrite `host` as soon as this returns.
  void upload(void* target, const void* host, size_t size) const;
  // Ends with a `wait`.
  void download(void* host, const void* source, size_t size);
  // Waits for the stream. Fails, once, if a kernel has met an index out of range.
  void wait();

  // Where kernels record a bad index: see CudaLaunch.
  void* index_error_record() const { return index_error_record_; }
  // Numbers a program's index checks, and returns the number of the first.
  int add_index_checks(std::vector<std::string> messages);
  // An error that they have found is still reported.
  void remove_index_checks(int first_site) noexcept;
  // Call after queuing kernels that check indices.
  void note_index_checks_queued() { index_checks_queued_ = true; }

 private:
  explicit Context(int index);

  // Moves the device's record into `unreported_error_`. Needs `mutex_`.
  void collect_index_error();

  int index_;
  int compute_capability_ = 0;
  bool reads_host_memory_directly_ = false;
  OwnedHandle<cudaStream_t> stream_;
  void* index_error_record_ = nullptr;
  std::atomic<bool> index_checks_queued_ = false;

  std::mutex mutex_;
  std::map<int, std::vector<std::string>> messages_by_first_site_;
  std::optional<std::string> unreported_error_;
};

// Exit handlers run in reverse order, so a static Program or Array can outlive NVIDIA's libraries.
// Once this is true, leave what they own to the operating system.
bool process_is_exiting();
// Makes `process_is_exiting` true before the libraries loaded so far shut down.
void watch_for_exit();

}  // namespace plait::internal::cuda
