#pragma once

#include <cstdint>

#include "plait/tests/laws/sample.h"

namespace plait::test {

struct ProgramOptions {
  // A program with fewer steps is the start of one with more.
  int steps = 10;
  // No ops with kinks, where one rounding can change a derivative altogether.
  bool smooth = false;
  // They have no reverse mode.
  bool with_while_loops = false;
};

Sample random_program(uint64_t seed, const ProgramOptions& options = {});

// How many seeds to try: the value of an environment variable, or `usual`.
uint64_t seed_count(const char* variable, uint64_t usual);

}  // namespace plait::test
