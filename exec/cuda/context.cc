#include "plait/exec/cuda/context.h"

#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "plait/graph/fail.h"

namespace plait::internal::cuda {
namespace {

struct IndexErrorRecord {
  int64_t site_plus_one = 0;
  int64_t index = 0;
};

std::atomic<bool> exiting = false;

int attribute(cudaDeviceAttr name, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, index), "describing the GPU");
  return value;
}

}  // namespace

bool process_is_exiting() { return exiting; }

void watch_for_exit() {
  static_cast<void>(std::atexit([] { exiting = true; }));
}

Context& Context::of(int index) {
  static std::mutex mutex;
  static auto* const contexts = new std::map<int, Context*>;
  const std::lock_guard lock(mutex);
  if (const auto found = contexts->find(index); found != contexts->end()) return *found->second;
  return *contexts->emplace(index, new Context(index)).first->second;
}

Context::Context(int index) : index_(index) {
  const std::string what = absl::StrCat("cannot use cuda:", index);
  int count = 0;
  check(cudaGetDeviceCount(&count), what.c_str());
  if (index < 0 || index >= count) {
    fail(what, ": this process sees ", count, count == 1 ? " GPU." : " GPUs.");
  }
  const DeviceScope scope(index);
  check(cudaSetDevice(index), what.c_str());
  compute_capability_ = 10 * attribute(cudaDevAttrComputeCapabilityMajor, index) +
                        attribute(cudaDevAttrComputeCapabilityMinor, index);
  reads_host_memory_directly_ =
      attribute(cudaDevAttrPageableMemoryAccessUsesHostPageTables, index) != 0;
  stream_ = make_non_blocking_stream();
  check(cudaMalloc(&index_error_record_, sizeof(IndexErrorRecord)), what.c_str());
  check(cudaMemsetAsync(index_error_record_, 0, sizeof(IndexErrorRecord), stream()), what.c_str());
  watch_for_exit();
}

void Context::upload(void* target, const void* host, size_t size) const {
  if (size == 0) return;
  constexpr char kWhat[] = "copying to the GPU";
  const DeviceScope scope(index_);
  check(cudaMemcpyAsync(target, host, size, cudaMemcpyHostToDevice, stream()), kWhat);
  // On other machines, the driver has already staged pageable memory when the copy returns.
  if (reads_host_memory_directly_) check(cudaStreamSynchronize(stream()), kWhat);
}

void Context::download(void* host, const void* source, size_t size) {
  const DeviceScope scope(index_);
  if (size > 0) {
    check(cudaMemcpyAsync(host, source, size, cudaMemcpyDeviceToHost, stream()),
          "copying from the GPU");
  }
  wait();
}

void Context::wait() {
  const DeviceScope scope(index_);
  check(cudaStreamSynchronize(stream()), "waiting for the GPU");
  const std::lock_guard lock(mutex_);
  collect_index_error();
  if (const std::optional<std::string> error = std::exchange(unreported_error_, std::nullopt)) {
    fail_with(absl::StatusCode::kOutOfRange, *error);
  }
}

void Context::collect_index_error() {
  if (!index_checks_queued_.exchange(false)) return;
  constexpr char kWhat[] = "looking for index errors";
  IndexErrorRecord record;
  check(cudaMemcpyAsync(&record, index_error_record_, sizeof record, cudaMemcpyDeviceToHost,
                        stream()),
        kWhat);
  check(cudaStreamSynchronize(stream()), kWhat);
  if (record.site_plus_one == 0) return;
  check(cudaMemsetAsync(index_error_record_, 0, sizeof record, stream()), kWhat);
  if (unreported_error_) return;  // As on the device, the first error stands.

  const int site = static_cast<int>(record.site_plus_one - 1);
  const auto after = messages_by_first_site_.upper_bound(site);
  if (after == messages_by_first_site_.begin()) fail_internal("no index check ", site, " exists.");
  const auto& [first_site, messages] = *std::prev(after);
  unreported_error_ = absl::StrCat(messages.at(site - first_site), record.index, ".");
}

int Context::add_index_checks(std::vector<std::string> messages) {
  const std::lock_guard lock(mutex_);
  // The first gap that fits, so that the numbers stay small however many programs come and go.
  int first_site = 0;
  for (const auto& [start, taken] : messages_by_first_site_) {
    if (start - first_site >= std::ssize(messages)) break;
    first_site = start + static_cast<int>(taken.size());
  }
  messages_by_first_site_.emplace(first_site, std::move(messages));
  return first_site;
}

void Context::remove_index_checks(int first_site) noexcept {
  const DeviceScope scope(index_);
  const std::lock_guard lock(mutex_);
  // This fails only on a broken device, which the next wait reports.
  guarded([&] { collect_index_error(); }).IgnoreError();
  messages_by_first_site_.erase(first_site);
}

}  // namespace plait::internal::cuda
