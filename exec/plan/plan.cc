#include "plait/exec/plan/ir/plan.h"

#include <algorithm>

#include "plait/exec/plan/fuse/collective_steps.h"
#include "plait/exec/plan/ir/task.h"
#include "plait/exec/plan/lower/collectives.h"
#include "plait/exec/plan/lower/identical_replicas.h"
#include "plait/exec/plan/lower/kernel_ops.h"
#include "plait/exec/plan/lower/recompute.h"
#include "plait/exec/plan/memory/arena.h"
#include "plait/exec/plan/memory/donation.h"
#include "plait/exec/plan/memory/duplicate_stores.h"
#include "plait/exec/plan/memory/in_place.h"
#include "plait/exec/plan/memory/outputs_as_scratch.h"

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
                    PlanTables& tables, bool has_recomputed_values) {
  Routine routine{.inputs = graph.inputs(), .outputs = graph.outputs()};
  const std::vector<Task> tasks = make_tasks(lowered, options, routine, tables);
  routine.steps = fuse_tasks(tasks, routine.buffers, options);
  if (has_recomputed_values) drop_twin_buffers(routine);
  complete_collectives(routine);
  write_into_donors(routine, options.donors, /*inputs_may_have_failed=*/options.for_cuda);
  if (options.optimizations.in_place) overwrite_dying_buffers(routine);
  if (options.optimizations.outputs_as_scratch) lodge_in_outputs(routine);
  lay_out_arena(routine, options.for_cuda && options.optimizations.branches);
  return routine;
}

int64_t bytes_touched(const Routine& routine) {
  int64_t bytes = 0;
  for (const Step& step : routine.steps) bytes += bytes_touched(routine, step);
  return bytes;
}

// Storing fewer values pays if their readers load the inputs anyway, which shows only after fusion.
bool gains_by_fewer_stores(const Graph& graph, const GraphData& lowered, PlanOptions options) {
  constexpr size_t kMaxNodes = 2000;  // since this plans twice more
  constexpr double kMaxShare = 0.95;  // each byte saved costs some arithmetic
  const auto has_a_body = [](const Node& node) { return info(node.op).family == Family::control; };
  if (!options.for_cuda || lowered.nodes.size() > kMaxNodes ||
      std::ranges::any_of(lowered.nodes, has_a_body)) {
    return false;
  }
  const auto bytes_with = [&](bool fewer_stores) {
    options.optimizations.fewer_stores = fewer_stores;
    Routine routine{.inputs = graph.inputs(), .outputs = graph.outputs()};
    PlanTables tables;
    const std::vector<Task> tasks = make_tasks(lowered, options, routine, tables);
    routine.steps = fuse_tasks(tasks, routine.buffers, options);
    return static_cast<double>(bytes_touched(routine));
  };
  return bytes_with(true) < kMaxShare * bytes_with(false);
}

}  // namespace

PlanOptions plan_options_for(const Graph& graph, const CompileOptions& options) {
  const bool for_cuda = options.device.kind == Device::Kind::cuda;
  return {
      .for_cuda = for_cuda,
      .relaxed = options.numerics == Numerics::relaxed,
      .fuse = options.fuse,
      .deterministic = options.deterministic || (for_cuda && replicas_need_deterministic(graph)),
      .optimizations = all_optimizations_but(options.disable),
      .allow_tf32 = options.allow_tf32,
      .donors = find_donors(graph, options.donate),
      .communicator = options.communicator,
      .bucket_bytes = options.bucket_bytes};
}

int64_t bytes_touched(const Routine& routine, const Step& step) {
  const auto* gemm = std::get_if<Gemm>(&step.work);
  std::set<int> buffers;
  int64_t bytes = 0;
  for (size_t i = 0; i < step.arguments.size(); ++i) {
    if (!buffers.insert(step.arguments[i].buffer).second) continue;
    const PlannedBuffer& buffer = routine.buffers[step.arguments[i].buffer];
    int64_t elements = buffer.elements;
    if (gemm != nullptr && i < 2) {  // A factor may be a slice.
      elements = std::min(elements, gemm->batch * gemm->k * (i == 0 ? gemm->m : gemm->n));
    }
    bytes += elements * size_of(buffer.dtype);
  }
  return bytes;
}

void remove_kernel_argument(Step& step, int argument) {
  for (Instruction& one : std::get<Kernel>(step.work).instructions) {
    const bool has_argument = one.kind == Instruction::Kind::load || one.writes();
    if (has_argument && one.argument > argument) --one.argument;
  }
  step.arguments.erase(step.arguments.begin() + argument);
}

Routine make_routine(const Graph& graph, const PlanOptions& options, PlanTables& tables) {
  const GraphData lowered = schedule_collectives(lower(graph.data(), options), options);
  PlanOptions chosen = options;
  chosen.optimizations.fewer_stores =
      options.optimizations.fewer_stores && gains_by_fewer_stores(graph, lowered, options);
  const size_t constants = tables.constants.size();
  const size_t index_errors = tables.index_errors.size();
  Routine routine = routine_for(graph, lowered, chosen, tables, /*has_recomputed_values=*/false);
  if (!options.optimizations.recompute || routine.arena_bytes <= options.recompute_above_bytes) {
    return routine;
  }
  const std::optional<GraphData> leaner = with_activations_recomputed(lowered);
  if (!leaner) return routine;
  tables.constants.resize(constants);
  tables.index_errors.resize(index_errors);
  return routine_for(graph, *leaner, chosen, tables, /*has_recomputed_values=*/true);
}

Plan make_plan(const Graph& graph, const PlanOptions& options) {
  Plan plan;
  static_cast<Routine&>(plan) = make_routine(
      options.for_cuda && !options.deterministic ? with_ordered_whole_scatters(graph) : graph,
      options, plan);
  plan.donors = options.donors;
  if (plan.collectives > 0) plan.communicator = options.communicator;
  add_plan_agreement(plan);
  size_t steps = 0;
  number_steps(plan, steps);
  return plan;
}

}  // namespace plait::internal
