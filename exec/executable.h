#pragma once

#include <vector>

#include "plait/graph/array.h"

namespace plait::internal {

// What a back end makes of a graph.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  // The inputs have the right types, but may be on any device. One thread calls this at a time.
  virtual std::vector<Array> run(const std::vector<Array>& inputs) = 0;
};

}  // namespace plait::internal
