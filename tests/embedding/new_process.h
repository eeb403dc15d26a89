#pragma once

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <iostream>

namespace plait::test {

[[noreturn]] inline void run_and_exit(const std::function<void()>& body) {
  ::testing::TestPartResultArray failures;
  {
    const ::testing::ScopedFakeTestPartResultReporter reporter(&failures);
    body();
  }
  for (int i = 0; i < failures.size(); ++i) std::cerr << failures.GetTestPartResult(i);
  std::exit(failures.size() == 0 ? 0 : 1);
}

// Runs `body` in a new copy of the test program, which first repeats the test up to this call. Its
// failures are this test's.
inline void in_new_process(const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_and_exit(body), ::testing::ExitedWithCode(0), "");
}

}  // namespace plait::test
