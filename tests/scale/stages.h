// All that can be done with a graph.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "plait/graph/graph.h"

namespace plait::test {

// It throws on failure, and destroys what it makes.
using Work = std::function<void()>;

struct Stage {
  std::string name;
  // Does what must come before, and returns the stage's own work. `folder` is for its files.
  std::function<Work(const Graph& graph, const std::string& folder)> prepare;
};

std::vector<Stage> all_stages();

// Runs `work` in a thread whose stack has 256 KiB, which recursion over nodes soon overflows.
void on_a_small_stack(const Work& work);

}  // namespace plait::test
