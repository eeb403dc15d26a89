// Makes a graph ready for a device. Planning is pure, so it needs no such device.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/exec/options.h"
#include "plait/exec/plan/ir/draft.h"

namespace plait::internal {

// What a pass does: to the graph, to the whole draft, or as a choice between two drafts.
struct PassAction {
  PassAction(GraphData (*rewrite)(GraphData graph, const PlanOptions& options));
  PassAction(void (*edit)(Draft& draft)) : run(edit) {}
  PassAction(const Choice& between) : choice(&between) {}

  std::function<void(Draft&)> run;
  const Choice* choice = nullptr;
};

// A pass runs only if all of its conditions hold, and if `disable` does not name it.
inline constexpr int kAlways = 0;
inline constexpr int kOnGpu = 1;
inline constexpr int kRelaxed = 2;
inline constexpr int kDeterministic = 4;
inline constexpr int kTopLevel = 8;  // not in a branch or a loop's body
inline constexpr int kOverBudget = 16;

struct PlanPass {
  std::string_view name;
  PassAction action;
  int conditions = kAlways;
  std::string_view summary;
  const Invariant* leaves = nullptr;
  Draft::Form form = Draft::Form::graph;  // that the draft has afterwards
};

using PlanPasses = std::vector<PlanPass>;

// Those of plan.cc, in order.
const PlanPasses& plan_passes();

// Fails if `options.donate` does not fit the graph. `gpu` stands for a CUDA device.
PlanOptions plan_options_for(const Graph& graph, const CompileOptions& options,
                             const Target& gpu = kH100);

Plan make_plan(const Graph& graph, const PlanOptions& options,
               const PlanPasses& passes = plan_passes());

// Runs no further than the pass, which comes before any choice.
Draft draft_before(std::string_view pass, const Graph& graph, const PlanOptions& options);

// How the winning candidate stood after a pass, whether or not that ran.
Draft draft_after(std::string_view pass, const Graph& graph, const PlanOptions& options);

}  // namespace plait::internal
