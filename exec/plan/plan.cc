#include "plait/exec/plan/plan.h"

#include "plait/exec/plan/arena.h"
#include "plait/exec/plan/donation.h"
#include "plait/exec/plan/in_place.h"
#include "plait/exec/plan/lodging.h"
#include "plait/exec/plan/lower.h"
#include "plait/exec/plan/recompute.h"
#include "plait/exec/plan/statement.h"

namespace plait::internal {
namespace {

void number_steps(Routine& routine, size_t& next) {
  for (Step& step : routine.steps) {
    step.id = next++;
    if (auto* control = std::get_if<Control>(&step.work)) {
      for (Routine& body : control->bodies) number_steps(body, next);
    }
  }
}

Routine routine_for(const Graph& graph, const GraphData& lowered, const PlanOptions& options,
                    PlanTables& tables) {
  Routine routine{.inputs = graph.inputs(), .outputs = graph.outputs()};
  const std::vector<Task> tasks = make_tasks(lowered, options, routine, tables);
  routine.steps = fuse_tasks(tasks, routine.buffers, options);
  write_into_donors(routine, options.donors);
  if (options.optimizations.in_place) overwrite_dying_buffers(routine);
  if (options.optimizations.outputs_as_scratch) lodge_in_outputs(routine);
  lay_out_arena(routine, options.for_cuda && options.optimizations.branches);
  return routine;
}

}  // namespace

PlanOptions plan_options_for(const Graph& graph, const CompileOptions& options) {
  return {.for_cuda = options.device.kind == Device::Kind::cuda,
          .relaxed = options.numerics == Numerics::relaxed,
          .fuse = options.fuse,
          .deterministic = options.deterministic,
          .optimizations = all_optimizations_but(options.disable),
          .donors = find_donors(graph, options.donate)};
}

int64_t bytes_touched(const Routine& routine, const Step& step) {
  std::set<int> buffers;
  int64_t bytes = 0;
  for (const Argument& argument : step.arguments) {
    if (buffers.insert(argument.buffer).second) bytes += routine.buffers[argument.buffer].bytes();
  }
  return bytes;
}

Routine make_routine(const Graph& graph, const PlanOptions& options, PlanTables& tables) {
  const GraphData lowered = lower(graph.data(), options);
  const size_t constants = tables.constants.size();
  const size_t index_errors = tables.index_errors.size();
  Routine routine = routine_for(graph, lowered, options, tables);
  if (!options.optimizations.recompute || routine.arena_bytes <= options.recompute_above_bytes) {
    return routine;
  }
  tables.constants.resize(constants);
  tables.index_errors.resize(index_errors);
  return routine_for(graph, with_activations_recomputed(lowered), options, tables);
}

Plan make_plan(const Graph& graph, const PlanOptions& options) {
  Plan plan;
  static_cast<Routine&>(plan) = make_routine(graph, options, plan);
  plan.donors = options.donors;
  size_t steps = 0;
  number_steps(plan, steps);
  return plan;
}

}  // namespace plait::internal
