// Times each FusedGemm of a plan against cuBLASLt and a kernel of its own for the epilogue.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plait/exec/cuda/compiled_plan.h"

namespace plait::internal::cuda {

class GemmTuner {
 public:
  // Adds to `options.tile_widths` what the disk knows of the plan's matmuls.
  GemmTuner(const Plan& plan, PlanOptions& options);

  // Whether `options.tile_widths` now call for another plan.
  bool changes_the_plan() const { return changes_the_plan_; }

  // The ways to run the other matmuls. It has no steps if there are none.
  const Plan& trials() const { return trials_; }
  // Adds the fastest ways to `options.tile_widths` and to the disk, unless memory is short.
  void time(const Context& context, CompiledPlan& trials, const CompileOptions& compile_options);

 private:
  struct Candidate {
    int64_t width;
    size_t first_step;
    size_t steps;
  };
  struct Contest {
    std::string key;
    std::string description;
    std::vector<Candidate> candidates;  // the planner's first
  };

  void add_contest(const Routine& routine, const Step& step);
  void choose(const std::string& key, int64_t width, int64_t planned);

  PlanOptions& options_;
  Plan trials_;
  std::vector<Contest> contests_;
  bool changes_the_plan_ = false;
};

}  // namespace plait::internal::cuda
