#include "plait/exec/cuda/libraries/nvrtc/disk_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kDefaultKernelCacheBytes = uintmax_t{512} << 20;

// Entries are spread over subfolders by their first hex digit. Each has its share of the limit, so
// a store lists only a small part of the cache.
constexpr uintmax_t kShards = 16;

constexpr size_t kDigestLength = 16;
constexpr char kExtension[] = ".entry";

// FNV-1a, which unlike std::hash and absl::Hash is the same in every process.
std::string digest(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  hash *=
      0x9e3779b97f4a7c15;  // Carries the last bytes up to the first digit, which picks the shard.
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

// An entry is a digest of all that follows, this header, and the value. Holding the whole key makes
// a collision of file names harmless.
std::string entry_header(const std::string& key) {
  return absl::StrCat("\n", key.size(), "\n", key);
}

std::optional<std::string> read_file(const fs::path& path, uintmax_t max_bytes) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size > max_bytes) return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(size))) return std::nullopt;
  return bytes;
}

// Readers see the old file or the new one. The digest covers a crash, so there is no fsync.
void replace_file(const fs::path& path, const std::string& bytes) {
  // With the same extension, what a killed process leaves behind is evicted like any entry.
  const std::string temporary =
      absl::StrCat(path.string(), ".", getpid(), ".", std::random_device()(), kExtension);
  // Not mkstemp, whose files no other user could read: the umask decides.
  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return;
  const bool written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  const bool closed = close(file) == 0;
  std::error_code error;
  if (written && closed) fs::rename(temporary, path, error);
  if (!written || !closed || error) fs::remove(temporary, error);
}

void evict_oldest(const fs::path& shard, uintmax_t max_bytes) {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(shard, error), end; !error && file != end;
       file.increment(error)) {
    if (file->path().extension() != kExtension) continue;
    std::error_code gone;  // Another process may be evicting too.
    const uintmax_t bytes = file->file_size(gone);
    if (gone) continue;
    entries.push_back({file->last_write_time(gone), bytes, file->path()});
    total += bytes;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= max_bytes) break;
    fs::remove(entry.path, error);
    total -= entry.bytes;
  }
}

fs::path cache_root() {
  if (const char* folder = std::getenv("PLAIT_CACHE_DIR")) return folder;
  // The XDG specification says to ignore a relative path.
  if (const char* folder = std::getenv("XDG_CACHE_HOME"); folder != nullptr && *folder == '/') {
    return fs::path(folder) / "plait";
  }
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') {
    return fs::path(home) / ".cache" / "plait";
  }
  return {};
}

uintmax_t kernel_cache_bytes() {
  const char* text = std::getenv("PLAIT_CACHE_MAX_BYTES");
  if (text == nullptr || *text == '\0') return kDefaultKernelCacheBytes;
  uint64_t bytes = 0;
  if (!absl::SimpleAtoi(text, &bytes)) {
    fail("PLAIT_CACHE_MAX_BYTES is '", text, "'. Give a whole number of bytes.");
  }
  return bytes;
}

}  // namespace

std::optional<DiskCache> DiskCache::for_kernels() {
  const fs::path root = cache_root();
  if (root.empty()) return std::nullopt;
  return DiskCache(root / "kernels", kernel_cache_bytes());
}

fs::path DiskCache::entry_path(const std::string& key) const {
  const std::string name = digest(key);
  return folder_ / name.substr(0, 1) / (name + kExtension);
}

std::optional<std::string> DiskCache::load(const std::string& key) const {
  const fs::path path = entry_path(key);
  const std::optional<std::string> entry = read_file(path, max_bytes_ / kShards);
  if (!entry || entry->size() < kDigestLength) return std::nullopt;
  const std::string_view body = std::string_view(*entry).substr(kDigestLength);
  const std::string header = entry_header(key);
  if (!entry->starts_with(digest(body)) || !body.starts_with(header)) return std::nullopt;

  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(body.substr(header.size()));
}

void DiskCache::store(const std::string& key, const std::string& value) const {
  const std::string body = entry_header(key) + value;
  if (kDigestLength + body.size() > max_bytes_ / kShards) return;
  const fs::path path = entry_path(key);
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  replace_file(path, digest(body) + body);
  evict_oldest(path.parent_path(), max_bytes_ / kShards);
}

}  // namespace plait::internal::cuda
