// The forms of a plan as text.
#pragma once

#include <string>

#include "plait/exec/plan/ir/draft.h"

namespace plait::internal {

struct PlanTextOptions {
  bool locations = true;
  bool reasons = false;
  bool buffers = false;
};

// One line for each step, and then the memory.
std::string to_string(const Routine& routine, const PlanTextOptions& options = {});

// In its present form. Until a buffer has its place in the arena, it goes by its number.
std::string to_string(const Draft& draft, const PlanTextOptions& options = {});

}  // namespace plait::internal
