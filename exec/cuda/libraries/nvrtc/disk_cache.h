#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace plait::internal::cuda {

// A map from bytes to bytes in a folder that threads and processes may share. It reports no errors:
// a damaged entry or an unusable folder only causes misses.
class DiskCache {
 public:
  // Beyond `max_bytes`, the entries used least recently go.
  DiskCache(std::filesystem::path folder, uintmax_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // The folder `kernels` in $PLAIT_CACHE_DIR, $XDG_CACHE_HOME/plait or ~/.cache/plait, whichever is
  // set first. There is none if PLAIT_CACHE_DIR is the empty string. It holds up to
  // $PLAIT_CACHE_MAX_BYTES, and this fails if that is no number.
  static std::optional<DiskCache> for_kernels();

  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& value) const;

  std::filesystem::path entry_path(const std::string& key) const;

 private:
  std::filesystem::path folder_;
  uintmax_t max_bytes_;
};

}  // namespace plait::internal::cuda
