// Makes the steps write outputs to their donors: directly where nothing reads the old value
// afterwards, and otherwise by a copy at the end. No donor changes before every index is checked,
// and the kernels that change one halt on an error, which may also be that of an earlier run.
#include <algorithm>

#include "plait/exec/plan/memory/passes.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

// For each buffer, whether a step that is no kernel writes it. Only a kernel can halt.
std::vector<bool> find_written_by_others(const Routine& routine) {
  std::vector<bool> written(routine.buffers.size());
  for (const Step& step : routine.steps) {
    if (std::holds_alternative<Kernel>(step.work)) continue;
    for (const Argument& argument : step.arguments) {
      if (argument.is_written) written[argument.buffer] = true;
    }
  }
  return written;
}

// No donor may change up to this step: the last check, or any later branch or loop. A kernel that
// halts leaves its other results undefined, and a while_loop on those might never end.
int last_step_before_donating(const Routine& routine, bool may_have_failed) {
  int last = kNeverUsed;
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    const Step& step = routine.steps[time];
    if (may_fail(step) || (may_have_failed && std::holds_alternative<Control>(step.work))) {
      last = time;
      may_have_failed = true;
    }
  }
  return last;
}

void halt_writers_of_inputs(Routine& routine) {
  const auto writes_input = [&](const Argument& argument) {
    return argument.is_written &&
           routine.buffers[argument.buffer].kind == PlannedBuffer::Kind::input;
  };
  for (Step& step : routine.steps) {
    if (std::ranges::any_of(step.arguments, writes_input)) {
      std::get<Kernel>(step.work).halts_on_error = true;
    }
  }
}

Step copy_step(const Routine& routine, int source, int target) {
  const PlannedBuffer& buffer = routine.buffers[source];
  const Index element = Index::variable(kRowVariable, buffer.elements);
  const Kernel copy = {
      .rows = buffer.elements,
      .instructions = {{.kind = Kind::load, .dtype = buffer.dtype, .index = element, .argument = 0},
                       {.kind = Kind::store,
                        .dtype = buffer.dtype,
                        .operands = {0},
                        .index = element,
                        .argument = 1}}};
  return {.work = copy,
          .arguments = {{.buffer = source}, {.buffer = target, .is_written = true}},
          .label = "copy",
          .why_separate = "the donated input is still needed when its successor is computed"};
}

}  // namespace

void write_into_donors(Draft& draft) {
  Routine& routine = draft.routine;
  const Donors& donors = draft.options.donors;
  const bool inputs_may_have_failed = draft.options.target.is_gpu();
  if (donors.empty()) return;
  std::vector<int> input_buffers(routine.inputs.size());
  std::map<size_t, int> output_buffers;
  for (int id = 0; id < std::ssize(routine.buffers); ++id) {
    const PlannedBuffer& buffer = routine.buffers[id];
    if (buffer.kind == PlannedBuffer::Kind::input) input_buffers[buffer.position] = id;
    if (buffer.kind == PlannedBuffer::Kind::output) output_buffers[buffer.position] = id;
  }
  const auto [first_use, last_use] = find_lifetimes(routine);
  const int last_check = last_step_before_donating(routine, inputs_may_have_failed);
  // The donors of a body are its loop's carries, which no caller sees after a failure.
  const bool may_halt = !draft.is_body && (inputs_may_have_failed || last_check != kNeverUsed);
  const std::vector<bool> written_by_others = find_written_by_others(routine);

  for (const auto& [output, input] : donors) {
    if (!output_buffers.contains(output)) continue;  // It has no elements.
    const int source = input_buffers[input];
    const int target = output_buffers[output];
    const int time = first_use[target];
    Step& step = routine.steps[time];
    const bool is_safe = !may_halt || (time > last_check && !written_by_others[target]);
    bool in_place = is_safe && time > last_use[source];
    if (is_safe && time == last_use[source]) {
      in_place = try_to_overwrite(step, source, target);
    }
    if (in_place) {
      routine.buffers[target] = routine.buffers[source];
    } else {
      routine.buffers[target].kind = PlannedBuffer::Kind::arena;
      routine.steps.push_back(copy_step(routine, target, source));
    }
  }
  if (may_halt) halt_writers_of_inputs(routine);
}

}  // namespace plait::internal
