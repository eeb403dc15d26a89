#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plait/exec/options.h"
#include "plait/graph/array.h"
#include "plait/graph/graph.h"

namespace plait::internal {

struct StepTime {
  std::string label;
  double microseconds = 0;  // the least of a few runs
};

// What a back end makes of a graph. One thread uses it at a time.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  // The inputs have the right types, but may be on any device. A donated one is on this device and
  // shares its memory with no other, and may come back as an output.
  virtual std::vector<Array> run(const std::vector<Array>& inputs) = 0;

  // The time of each step within a whole run. Empty for a back end without steps.
  virtual std::vector<StepTime> profile(const std::vector<Array>& /*inputs*/) { return {}; }
};

std::unique_ptr<Executable> make_executable(const Graph& graph, const CompileOptions& options);

}  // namespace plait::internal
