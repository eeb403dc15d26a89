// Running one test with each instruction set that this processor has.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string>

#include "plait/exec/cpu/instruction_set.h"

namespace plait::test {

using internal::InstructionSet;

class InstructionSetTest : public ::testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (GetParam() > internal::best_instruction_set()) GTEST_SKIP() << "The processor lacks it.";
  }
};

inline std::string instruction_set_name(const ::testing::TestParamInfo<InstructionSet>& info) {
  return std::array{"baseline", "avx2", "avx512"}[static_cast<size_t>(info.param)];
}

}  // namespace plait::test
