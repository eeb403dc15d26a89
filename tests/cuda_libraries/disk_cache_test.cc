#include "plait/exec/cuda/libraries/nvrtc/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <functional>
#include <thread>

#include "plait/tests/cuda_libraries/errors.h"
#include "plait/tests/cuda_libraries/scratch.h"

namespace plait::internal::cuda {
namespace {

namespace fs = std::filesystem;

// The process exits with 0 if `body` returns true.
pid_t start_process(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  return child;
}

bool succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

uintmax_t total_size(const ScratchFolder& folder) {
  uintmax_t total = 0;
  for (const fs::path& file : folder.files()) total += fs::file_size(file);
  return total;
}

class DiskCacheTest : public testing::Test {
 protected:
  static constexpr uintmax_t kLimit = 64 << 10;
  ScratchFolder folder_;
  DiskCache cache_{folder_.path() / "new", kLimit};
};

TEST_F(DiskCacheTest, ReturnsWhatWasStored) {
  const std::string value("a\0\nb", 4);
  EXPECT_EQ(cache_.load("key"), std::nullopt);
  cache_.store("key", value);
  EXPECT_EQ(cache_.load("key"), value);
  EXPECT_EQ(cache_.load("other"), std::nullopt);
  EXPECT_EQ(folder_.files().size(), 1);
}

TEST_F(DiskCacheTest, ACollisionIsAMiss) {
  cache_.store("key and more", "value");
  cache_.store("key", "value");
  fs::rename(cache_.entry_path("key and more"), cache_.entry_path("key"));
  EXPECT_EQ(cache_.load("key"), std::nullopt);
}

TEST_F(DiskCacheTest, DamageAnywhereIsAMiss) {
  const fs::path path = cache_.entry_path("key");
  cache_.store("key", "value");
  const auto size = static_cast<std::streamoff>(fs::file_size(path));
  for (std::streamoff at = 0; at < size; ++at) {
    std::fstream(path).seekp(at).put('#');
    EXPECT_EQ(cache_.load("key"), std::nullopt) << "changed at " << at;
    cache_.store("key", "value");
    fs::resize_file(path, at);
    EXPECT_EQ(cache_.load("key"), std::nullopt) << "cut at " << at;
    cache_.store("key", "value");
  }
  EXPECT_EQ(cache_.load("key"), "value");
}

TEST_F(DiskCacheTest, AnUnusableFolderOnlyMisses) {
  std::ofstream(folder_.path() / "new") << "a file, not a folder";
  cache_.store("key", "value");
  EXPECT_EQ(cache_.load("key"), std::nullopt);
}

TEST_F(DiskCacheTest, StaysWithinItsLimitAndKeepsWhatIsInUse) {
  const std::string value(1000, 'x');
  cache_.store("in use", value);
  for (int i = 0; i < 300; ++i) {
    const std::string key = std::to_string(i);
    cache_.store(key, value);
    // File times are too coarse to order entries written this fast.
    fs::last_write_time(cache_.entry_path(key),
                        fs::file_time_type::clock::now() - std::chrono::minutes(5));
    if (i == 0) {
      fs::last_write_time(cache_.entry_path("in use"),
                          fs::file_time_type::clock::now() - std::chrono::hours(1));
    }
    ASSERT_EQ(cache_.load("in use"), value);
  }
  cache_.store("too large", std::string(kLimit, 'x'));
  EXPECT_LE(total_size(folder_), kLimit);
  EXPECT_GT(total_size(folder_), kLimit / 2);
}

TEST_F(DiskCacheTest, ReadersNeverSeeHalfAnEntry) {
  const std::string value(2000, 'x');
  cache_.store("key", value);
  const DiskCache roomy(folder_.path() / "new", 100 * kLimit);
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int round = 0; round < 50; ++round) {
        roomy.store("key", value);
        EXPECT_EQ(roomy.load("key"), value);
      }
    });
  }
}

TEST_F(DiskCacheTest, ProcessesStoreEvictAndDieWithoutAWrongValue) {
  const auto churn = [&](int rounds) {
    int hits = 0;
    for (int round = 0; round != rounds; ++round) {
      const std::string key = std::to_string(round % 100);
      const std::string value = key + std::string(1000, key.back());
      cache_.store(key, value);
      const std::optional<std::string> found = cache_.load(key);
      if (found && found != value) return false;
      hits += found.has_value() ? 1 : 0;
    }
    return hits > 0;
  };
  const pid_t victim = start_process([&] { return churn(1'000'000); });
  ASSERT_GT(victim, 0);
  const std::vector<pid_t> others = {start_process([&] { return churn(300); }),
                                     start_process([&] { return churn(300); })};
  for (const pid_t other : others) EXPECT_TRUE(succeeds(other));
  kill(victim, SIGKILL);
  EXPECT_FALSE(succeeds(victim));
  EXPECT_TRUE(churn(100));
  EXPECT_LE(total_size(folder_), kLimit);
}

// As a container's image holds it: filled by one user, and only read by another.
TEST_F(DiskCacheTest, WorksReadOnly) {
  const mode_t mask = umask(022);
  cache_.store("key", "value");
  umask(mask);
  const fs::path entry = cache_.entry_path("key");
  EXPECT_NE(fs::status(entry).permissions() & fs::perms::others_read, fs::perms::none);
  const std::vector<fs::path> folders = {folder_.path(), folder_.path() / "new",
                                         entry.parent_path()};
  for (const fs::path& folder : folders) fs::permissions(folder, fs::perms{0555});
  EXPECT_TRUE(succeeds(start_process([&] {
    constexpr uid_t kNobody = 65534;
    // Permissions do not bind root. The folders above may be closed to others.
    if (chdir(folder_.path().c_str()) != 0 || (getuid() == 0 && setuid(kNobody) != 0)) return false;
    const DiskCache cache("new", kLimit);
    cache.store("key", "changed");
    cache.store("other", "value");
    return cache.load("key") == "value" && !cache.load("other");
  })));
  for (const fs::path& folder : folders) fs::permissions(folder, fs::perms::owner_all);
  EXPECT_EQ(folder_.files().size(), 1);
}

TEST(KernelCacheTest, TakesItsLimitFromTheEnvironment) {
  const ScratchFolder folder;
  const ScopedVariable place("PLAIT_CACHE_DIR", folder.path().c_str());
  const ScopedVariable limit("PLAIT_CACHE_MAX_BYTES", "32000");
  const DiskCache cache = DiskCache::for_kernels().value();
  for (int i = 0; i < 100; ++i) cache.store(std::to_string(i), std::string(1000, 'x'));
  EXPECT_LE(total_size(folder), 32000);
  EXPECT_GT(total_size(folder), 0);
  const ScopedVariable wrong("PLAIT_CACHE_MAX_BYTES", "1G");
  EXPECT_THAT([] { DiskCache::for_kernels(); },
              fails_with(absl::StatusCode::kInvalidArgument, "is '1G'"));
}

TEST(KernelCacheTest, FollowsTheEnvironment) {
  const auto folder = [](const char* plait, const char* xdg, const char* home) -> std::string {
    const ScopedVariable first("PLAIT_CACHE_DIR", plait);
    const ScopedVariable second("XDG_CACHE_HOME", xdg);
    const ScopedVariable third("HOME", home);
    const std::optional<DiskCache> cache = DiskCache::for_kernels();
    return cache ? cache->entry_path("key").parent_path().parent_path() : "none";
  };
  EXPECT_EQ(folder("/p", "/x", "/h"), "/p/kernels");
  EXPECT_EQ(folder("", "/x", "/h"), "none");
  EXPECT_EQ(folder(nullptr, "/x", "/h"), "/x/plait/kernels");
  EXPECT_EQ(folder(nullptr, "", "/h"), "/h/.cache/plait/kernels");
  EXPECT_EQ(folder(nullptr, nullptr, nullptr), "none");
}

}  // namespace
}  // namespace plait::internal::cuda
