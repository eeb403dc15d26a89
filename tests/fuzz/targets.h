// The readers that are fuzzed, and what each must do with any input.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/tests/fuzz/mutations.h"

namespace plait::internal::fuzz {

struct Target {
  std::string name;
  // Returns if the reader refuses the input in order, or accepts it and the result survives being
  // written and read again. Otherwise it throws.
  std::function<void(std::string_view)> check;
  std::function<std::vector<std::string>()> seeds;
  Mutation mutate = mutate_number;
};

// They read the project's samples, so they need the root of a checkout as their working directory.
std::vector<Target> all_targets();

}  // namespace plait::internal::fuzz
