// Takes a graph through the passes.
#include <algorithm>
#include <memory>

#include "plait/exec/plan/ir/verify.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/plan.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/named_sizes.h"

namespace plait::internal {
namespace {

bool applies(const PlanPass& pass, const Draft& draft) {
  const PlanOptions& options = draft.options;
  const int holds = (options.target.is_gpu() ? kOnGpu : 0) | (options.relaxed ? kRelaxed : 0) |
                    (options.deterministic ? kDeterministic : 0) | (draft.is_body ? 0 : kTopLevel) |
                    (options.savings ? kOverBudget : 0);
  return (pass.conditions & ~holds) == 0 && !options.optimizations.disables(pass.name);
}

struct Candidate {
  Draft draft;
  std::shared_ptr<const Draft> watched;  // as it stood after that pass
};

class Driver {
 public:
  using Position = PlanPasses::const_iterator;

  explicit Driver(const PlanPasses& passes, std::string_view watched_pass = "")
      : passes_(passes), watched_(watched_pass.empty() ? passes.end() : find(watched_pass)) {}

  Candidate plan(const Graph& graph, const PlanOptions& options) const {
    return run(start(graph, options), passes_.begin(), passes_.end());
  }

  Draft plan_up_to(std::string_view pass, const Graph& graph, const PlanOptions& options) const {
    return run(start(graph, options), passes_.begin(), find(pass)).draft;
  }

 private:
  Position find(std::string_view name) const {
    const auto pass = std::ranges::find(passes_, name, &PlanPass::name);
    if (pass != passes_.end()) return pass;
    std::vector<std::string> names;
    for (const PlanPass& one : passes_) names.emplace_back(one.name);
    fail("the planner has no pass '", std::string(name), "'.", did_you_mean(name, names));
  }

  Candidate start(const Graph& graph, const PlanOptions& options) const {
    const auto plan_body = [this, &options](const Graph& body, const Donors& donors,
                                            PlanTables& tables) {
      Candidate candidate = start(body, options);
      candidate.draft.is_body = true;
      candidate.draft.options.donors = donors;
      candidate.draft.tables = tables.continuation();
      Draft planned = run(std::move(candidate), passes_.begin(), passes_.end()).draft;
      tables.append(std::move(planned.tables));
      return std::move(planned.routine);
    };
    const auto run_after = [this](std::string_view pass, Draft draft) {
      return run({std::move(draft)}, std::next(find(pass)), passes_.end()).draft;
    };
    return {{.options = options,
             .plan_body = plan_body,
             .run_after = run_after,
             .graph = graph.data(),
             .routine = {.inputs = graph.inputs(), .outputs = graph.outputs()}}};
  }

  Candidate run(Candidate candidate, Position pass, Position end) const {
    while (pass != end) {
      const bool runs = applies(*pass, candidate.draft);
      if (runs && pass->action.choice != nullptr) {
        const auto judged = std::next(find(pass->action.choice->judged_after));
        candidate = choose(std::move(candidate), pass, judged);
        pass = judged;
      } else {
        if (runs) pass->action.run(candidate.draft);
        finish(candidate, pass++, runs);
      }
    }
    return candidate;
  }

  Candidate choose(Candidate with, Position pass, Position end) const {
    const Choice& choice = *pass->action.choice;
    Candidate without = with;
    finish(without, pass, /*has_run=*/false);
    without = run(std::move(without), std::next(pass), end);
    if (!choice.propose(with.draft, without.draft)) return without;
    finish(with, pass, /*has_run=*/true);
    with = run(std::move(with), std::next(pass), end);
    return std::move(choice.is_better(with.draft, without.draft) ? with : without);
  }

  void finish(Candidate& candidate, Position pass, bool has_run) const {
    Draft& draft = candidate.draft;
    draft.form = pass->form;
    if (pass == watched_ && !draft.is_body) candidate.watched = std::make_shared<Draft>(draft);
    if (!has_run || !draft.options.verify) return;
    std::string promise;
    try {
      verify(draft);
      for (const PlanPass& earlier : std::ranges::subrange(passes_.begin(), std::next(pass))) {
        if (earlier.leaves == nullptr || earlier.form != draft.form) continue;
        promise =
            " After '" + std::string(earlier.name) + "': " + std::string(earlier.leaves->text);
        earlier.leaves->check(draft);
      }
    } catch (const Error& error) {
      fail_internal("the pass '", std::string(pass->name), "' broke the plan: ", error.what(),
                    promise);
    }
  }

  const PlanPasses& passes_;
  Position watched_;
};

Draft without_driver(Draft draft) {
  draft.plan_body = nullptr;
  draft.run_after = nullptr;
  return draft;
}

void number_steps(Routine& routine, size_t& next) {
  for (Step& step : routine.steps) {
    step.id = next++;
    if (auto* control = std::get_if<Control>(&step.work)) {
      for (Routine& body : control->bodies) number_steps(body, next);
    }
  }
}

}  // namespace

PassAction::PassAction(GraphData (*rewrite)(GraphData, const PlanOptions&))
    : run([rewrite](Draft& draft) {
        draft.graph = rewrite(std::move(draft.graph), draft.options);
      }) {}

PlanOptions plan_options_for(const Graph& graph, const CompileOptions& options, const Target& gpu) {
  if (options.memory_budget < 0) {
    fail("compile: memory_budget is ", options.memory_budget, ". Give bytes, or 0 for no limit.");
  }
  const bool on_gpu = options.device.kind == Device::Kind::cuda;
  return {.target = on_gpu ? gpu : Target(),
          .relaxed = options.numerics == Numerics::relaxed,
          .fuse = options.fuse,
          .deterministic =
              options.deterministic || (on_gpu && replicas_need_deterministic(graph.data())),
          .optimizations = all_optimizations_but(options.disable),
          .allow_tf32 = options.allow_tf32,
          .donors = find_donors(graph, options.donate),
          .communicator = options.communicator,
          .bucket_bytes = options.bucket_bytes,
          .memory_budget = options.memory_budget};
}

Plan make_plan(const Graph& graph, const PlanOptions& options, const PlanPasses& passes) {
  require_fixed_sizes("plan", graph.data());
  Draft draft = Driver(passes).plan(graph, options).draft;
  Plan plan = {std::move(draft.routine), std::move(draft.tables), options.target, options.donors};
  if (plan.collectives > 0) plan.communicator = options.communicator;
  size_t steps = 0;
  number_steps(plan, steps);
  return plan;
}

Draft draft_before(std::string_view pass, const Graph& graph, const PlanOptions& options) {
  return without_driver(Driver(plan_passes()).plan_up_to(pass, graph, options));
}

Draft draft_after(std::string_view pass, const Graph& graph, const PlanOptions& options) {
  if (pass.empty()) fail("the name of the pass is empty.");
  require_fixed_sizes("plan", graph.data());
  return without_driver(*Driver(plan_passes(), pass).plan(graph, options).watched);
}

}  // namespace plait::internal
