// The steps of the ops that join ranks.
#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plait/exec/plan/fuse/passes.h"
#include "plait/exec/plan/fuse/steps.h"

namespace plait::internal {
namespace {

using Kind = Collective::Kind;

Kind kind_of(Op op) {
  if (op == Op::all_reduce) return Kind::all_reduce;
  return op == Op::all_gather ? Kind::all_gather : Kind::reduce_scatter;
}

bool has_collectives(const Routine& routine) {
  bool found = false;
  for_each_step(routine, [&](const Routine&, const Step& step) {
    found = found || std::holds_alternative<Collective>(step.work);
  });
  return found;
}

Step agreement_on(int flag, const Step& control) {
  return {.work = Collective{.kind = Kind::agreement, .dtype = boolean},
          .arguments = {{.buffer = flag}},
          .label = control.label,
          .location = control.location};
}

// Returns whether an agreement on the predicate must come before `step`.
bool guard_control(Step& step) {
  auto* control = std::get_if<Control>(&step.work);
  if (control == nullptr || std::ranges::none_of(control->bodies, has_collectives)) return false;
  if (control->op == Op::while_loop) {
    Routine& condition = control->bodies[1];
    const auto flag = std::ranges::find_if(condition.buffers, [](const PlannedBuffer& buffer) {
      return buffer.kind == PlannedBuffer::Kind::output && !buffer.scratch_offset;
    });
    condition.steps.push_back(
        agreement_on(static_cast<int>(flag - condition.buffers.begin()), step));
  }
  return control->op == Op::cond;
}

// Checks that all ranks have the same collectives.
Step agreement_on_plan(const Routine& plan) {
  std::string text;
  for (const NamedType& value : plan.inputs) absl::StrAppend(&text, to_string(value.type));
  for (const NamedType& value : plan.outputs) absl::StrAppend(&text, to_string(value.type));
  for_each_step(plan, [&](const Routine&, const Step& step) {
    if (const auto* control = std::get_if<Control>(&step.work)) {
      absl::StrAppend(&text, info(control->op).name, control->length);
    }
    if (const auto* call = std::get_if<Collective>(&step.work); call != nullptr && !call->waits) {
      absl::StrAppend(&text, static_cast<int>(call->kind), to_string(call->dtype),
                      bracketed(call->elements));
    }
  });
  const auto hash = static_cast<int64_t>(std::hash<std::string>()(text));
  return {.work = Collective{.kind = Kind::agreement, .elements = {hash}}, .label = "the program"};
}

// A term that nothing else needs is computed straight into the memory of its sum.
void sum_in_place(Routine& routine) {
  const Lifetimes lifetimes = find_lifetimes(routine);
  std::vector<int> renamed(routine.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  for (int64_t time = std::ssize(routine.steps); time-- > 0;) {
    const auto* call = std::get_if<Collective>(&routine.steps[time].work);
    if (call == nullptr || call->kind != Kind::all_reduce) continue;
    const std::vector<Argument>& arguments = routine.steps[time].arguments;
    std::map<int, int> uses;
    for (const Argument& argument : arguments) ++uses[argument.buffer];
    for (size_t i = 0; i < arguments.size(); i += 2) {
      const int source = arguments[i].buffer;
      const PlannedBuffer& term = routine.buffers[source];
      if (term.kind == PlannedBuffer::Kind::arena && lifetimes.last_use[source] == time &&
          term.elements == call->elements[i / 2] && uses[source] == 1) {
        renamed[source] = renamed[arguments[i + 1].buffer];
      }
    }
  }
  for (Step& step : routine.steps) {
    for (Argument& argument : step.arguments) argument.buffer = renamed[argument.buffer];
  }
}

// The collectives that have started.
class Pending {
 public:
  explicit Pending(std::vector<Step>& steps) : steps_(steps) {}

  void add(const Step& start) {
    const size_t slot = std::get<Collective>(start.work).slot;
    std::get<Collective>((waits_[slot] = start).work).waits = true;
    for (const Argument& argument : start.arguments) {
      users_.emplace(argument.buffer, User{slot, argument.is_written});
    }
  }

  void wait_before(const Step& step) {
    for (const Argument& argument : step.arguments) {
      const auto [first, last] = users_.equal_range(argument.buffer);
      for (auto user = first; user != last; ++user) {
        if (argument.is_written || user->second.writes) wait_for(user->second.slot);
      }
    }
  }

  void wait_for_all() {
    while (!waits_.empty()) wait_for(waits_.begin()->first);
  }

 private:
  struct User {
    size_t slot;
    bool writes;
  };

  void wait_for(size_t slot) {
    if (auto entry = waits_.extract(slot)) steps_.push_back(std::move(entry.mapped()));
  }

  std::vector<Step>& steps_;
  std::map<size_t, Step> waits_;    // by slot
  std::multimap<int, User> users_;  // by buffer
};

}  // namespace

Step collective_step(const Node& node, Storage& storage, PlanTables& tables) {
  const auto type = [&](ValueId value) { return storage.values().type(value); };
  Collective call = {.kind = kind_of(node.op),
                     .dtype = type(node.operands[0]).dtype,
                     .slot = tables.collectives++};
  std::vector<Argument> arguments;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const ValueId source = node.operands[i];
    const ValueId target = node.results[i];
    call.elements.push_back(type(source).num_elements());
    arguments.push_back({storage.require_row_major(source)});
    arguments.push_back(storage.written_row_major(target));
  }
  return {std::move(call), std::move(arguments)};
}

void complete_collectives(Draft& draft) {
  Routine& routine = draft.routine;
  if (!has_collectives(routine)) return;
  sum_in_place(routine);
  Pending pending(routine.steps);
  for (Step& step : std::exchange(routine.steps, {})) {
    pending.wait_before(step);
    if (guard_control(step)) routine.steps.push_back(agreement_on(step.arguments[0].buffer, step));
    if (std::holds_alternative<Collective>(step.work)) pending.add(step);
    routine.steps.push_back(std::move(step));
  }
  pending.wait_for_all();
  if (!draft.is_body) routine.steps.insert(routine.steps.begin(), agreement_on_plan(routine));
}

}  // namespace plait::internal
