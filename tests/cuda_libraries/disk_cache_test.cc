#include "plait/exec/cuda/libraries/disk_cache.h"

#include <gtest/gtest.h>

#include <fstream>
#include <thread>

#include "plait/tests/cuda_libraries/scratch.h"

namespace plait::internal::cuda {
namespace {

namespace fs = std::filesystem;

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
  uintmax_t total = 0;
  for (const fs::path& file : folder_.files()) total += fs::file_size(file);
  EXPECT_LE(total, kLimit);
  EXPECT_GT(total, kLimit / 2);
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
