#include "plait/exec/cuda/libraries/tuning_cache.h"

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "plait/exec/cuda/libraries/check.h"
#include "plait/exec/cuda/libraries/disk_cache.h"

namespace plait::internal::cuda {
namespace {

std::string kind_of_device() {
  constexpr char kWhat[] = "describing the GPU";
  int device = 0;
  check(cudaGetDevice(&device), kWhat);
  std::string kind;
  for (const cudaDeviceAttr name :
       {cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor,
        cudaDevAttrMultiProcessorCount, cudaDevAttrL2CacheSize, cudaDevAttrGlobalMemoryBusWidth}) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, device), kWhat);
    absl::StrAppend(&kind, " ", value);
  }
  return kind;
}

}  // namespace

size_t fastest_candidate(const std::string& problem, size_t count,
                         const std::function<size_t()>& measure) {
  const std::string key =
      absl::StrCat("fastest of ", count, " on", kind_of_device(), ": ", problem);
  // Also keeps two threads from timing at once.
  static std::mutex mutex;
  static auto* const known = new std::map<std::string, size_t>;
  const std::lock_guard lock(mutex);
  if (const auto found = known->find(key); found != known->end()) return found->second;

  const std::optional<DiskCache> disk = DiskCache::for_kernels();
  const std::optional<std::string> stored = disk ? disk->load(key) : std::nullopt;
  size_t fastest = 0;
  if (!stored || !absl::SimpleAtoi(*stored, &fastest) || fastest >= count) {
    fastest = measure();
    if (disk) disk->store(key, absl::StrCat(fastest));
  }
  return (*known)[key] = fastest;
}

}  // namespace plait::internal::cuda
