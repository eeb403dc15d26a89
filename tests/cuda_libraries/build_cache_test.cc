#include "plait/exec/cuda/libraries/cudnn/build_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <stdexcept>
#include <vector>

namespace plait::internal::cuda {
namespace {

TEST(BuildCacheTest, FreesTheLeastRecentlyUsed) {
  BuildCache<int, std::shared_ptr<int>> cache(3);
  std::vector<std::weak_ptr<int>> built;
  const auto get = [&](int key) {
    const auto build = [&] {
      auto value = std::make_shared<int>(key);
      built.push_back(value);
      return value;
    };
    return cache.get(key, build).value();
  };
  const std::shared_ptr<int> held = get(1);
  for (int key = 2; key < 500; ++key) {
    EXPECT_EQ(*get(0), 0);
    EXPECT_EQ(*get(key), key);
  }
  EXPECT_EQ(built.size(), 500);
  EXPECT_EQ(std::ranges::count(built, false, &std::weak_ptr<int>::expired), 4);
  EXPECT_EQ(*held, 1);
}

TEST(BuildCacheTest, ForgetsAFailure) {
  BuildCache<int, int> cache(3);
  EXPECT_THROW(cache.get(0, []() -> int { throw std::runtime_error(""); }), std::runtime_error);
  EXPECT_EQ(cache.get(0, [] { return std::nullopt; }), std::nullopt);
  EXPECT_EQ(cache.get(0, [] { return 1; }), 1);
  EXPECT_EQ(cache.get(0, [] { return 2; }), 1);
}

TEST(BuildCacheTest, OnlyTheSameKeyWaitsForABuild) {
  BuildCache<int, int> cache(3);
  cache.get(0, [] { return 10; });
  std::promise<void> started;
  std::promise<void> may_end;
  auto slow = std::async(std::launch::async, [&] {
    return cache.get(1, [&] {
      started.set_value();
      may_end.get_future().wait();
      return 11;
    });
  });
  started.get_future().wait();
  auto same = std::async(std::launch::async, [&] { return cache.get(1, [] { return -1; }); });
  EXPECT_EQ(cache.get(0, [] { return -1; }), 10);
  EXPECT_EQ(cache.get(2, [] { return 12; }), 12);
  may_end.set_value();
  EXPECT_EQ(slow.get(), 11);
  EXPECT_EQ(same.get(), 11);
}

}  // namespace
}  // namespace plait::internal::cuda
