// A routine on its way through the passes, and what a pass may promise about it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "plait/exec/plan/ir/options.h"
#include "plait/exec/plan/ir/routine.h"
#include "plait/exec/plan/ir/task.h"
#include "plait/graph/ir.h"

namespace plait::internal {

struct Draft {
  enum class Form : uint8_t { graph, tasks, steps };

  PlanOptions options;
  // Takes a branch or the body of a loop through all passes, and adds to the tables.
  std::function<Routine(const Graph&, const Donors&, PlanTables&)> plan_body;
  // Takes another draft through the passes that follow this one, to see what becomes of it.
  std::function<Draft(std::string_view pass, Draft)> run_after;
  bool is_body = false;

  Form form = Form::graph;
  GraphData graph;
  std::vector<Task> tasks;  // over the routine's buffers
  Routine routine;
  PlanTables tables;

  // What the choices have settled.
  bool recomputes = false;
  bool stores_less = false;
  int64_t doubtful_bytes = 0;  // the traffic of the values that `stores_less` is about
};

// Holds after its pass and after each later one of the same form.
struct Invariant {
  std::string_view text;
  void (*check)(const Draft& draft);  // fails with the place where it does not hold
};

// A pass whose worth shows only later. The passes up to `judged_after` run without it, and then
// perhaps with it.
struct Choice {
  std::string_view judged_after;
  // Changes `candidate`, or returns false if there is nothing to try.
  bool (*propose)(Draft& candidate, const Draft& without);
  bool (*is_better)(const Draft& with, const Draft& without);
};

}  // namespace plait::internal
