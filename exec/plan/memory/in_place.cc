// Kernels that write a result over one of their inputs.
#include <algorithm>
#include <numeric>

#include "plait/exec/plan/ir/kernel_builder.h"
#include "plait/exec/plan/memory/passes.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

// Smaller buffers hardly change the peak, and a kernel reads faster what it does not write.
constexpr int64_t kLeastShareOfArena = 8;

int argument_for(const Step& step, int buffer) {
  return static_cast<int>(std::ranges::find(step.arguments, buffer, &Argument::buffer) -
                          step.arguments.begin());
}

// Whether the kernel reads of `source` only the element that it is about to store to `target`. What
// it stores must also be computed, since a back end may leave a loaded value in memory until its
// use.
bool updates_element_by_element(const Kernel& kernel, int source, int target) {
  const Instructions& all = kernel.instructions;
  const auto store = std::ranges::find_if(all, [&](const Instruction& one) {
    return one.kind == Kind::store && one.argument == target;
  });
  if (store == all.end()) return false;
  // Each phase of a longer row loads again what it needs.
  if (kernel.columns > 1) {
    const std::vector<int> last = split_into_phases(kernel).phases.back().each_column;
    if (std::ranges::find(last, store - all.begin()) == last.end()) return false;
  }
  const auto loads_source = [&](const Instruction& one) {
    return one.kind == Kind::load && one.argument == source;
  };
  return std::ranges::none_of(all, [&](const Instruction& one) {
    return (loads_source(one) && (one.index != store->index || one.dtype != store->dtype)) ||
           (one.writes() && loads_source(all[one.operands[0]]));
  });
}

// Makes one argument of `source` and `target`, and puts all stores after all loads.
void update_in_place(Step& step, int source, int target) {
  Instructions& instructions = std::get<Kernel>(step.work).instructions;
  std::vector<int> order(instructions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int id) { return !instructions[id].writes(); });
  std::vector<int> new_ids(order.size());
  Instructions reordered;
  for (const int id : order) {
    new_ids[id] = static_cast<int>(reordered.size());
    Instruction& one = reordered.emplace_back(renumbered(instructions[id], new_ids));
    if (one.kind == Kind::load && one.argument == source) one.argument = target;
  }
  instructions = std::move(reordered);
  remove_kernel_argument(step, source);
}

bool reads(const Kernel& kernel, int argument) {
  return std::ranges::any_of(kernel.instructions, [&](const Instruction& one) {
    return one.kind == Kind::load && one.argument == argument;
  });
}

}  // namespace

bool try_to_overwrite(Step& step, int source, int target) {
  const auto* kernel = std::get_if<Kernel>(&step.work);
  const int from = argument_for(step, source);
  const int to = argument_for(step, target);
  if (kernel == nullptr || from == std::ssize(step.arguments) || step.arguments[from].is_written ||
      reads(*kernel, to) || !updates_element_by_element(*kernel, from, to)) {
    return false;
  }
  update_in_place(step, from, to);
  return true;
}

void overwrite_dying_buffers(Draft& draft) {
  Routine& routine = draft.routine;
  const int64_t arena_bytes = arena_bytes_needed(routine);
  const auto is_large = [&](int id) {
    const PlannedBuffer& buffer = routine.buffers[id];
    return buffer.kind == PlannedBuffer::Kind::arena &&
           buffer.bytes() * kLeastShareOfArena >= arena_bytes;
  };
  const auto [first_use, last_use] = find_lifetimes(routine);
  std::vector<int> memory_of(routine.buffers.size());
  std::iota(memory_of.begin(), memory_of.end(), 0);
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    Step& step = routine.steps[time];
    const std::vector<Argument> arguments = step.arguments;
    for (const Argument& target : arguments) {
      if (first_use[target.buffer] != time || !is_large(target.buffer)) continue;
      for (const Argument& source : arguments) {
        if (last_use[source.buffer] == time && is_large(source.buffer) &&
            routine.buffers[source.buffer].bytes() == routine.buffers[target.buffer].bytes() &&
            try_to_overwrite(step, source.buffer, target.buffer)) {
          memory_of[target.buffer] = memory_of[source.buffer];
          break;
        }
      }
    }
    for (Argument& argument : step.arguments) argument.buffer = memory_of[argument.buffer];
  }
}

}  // namespace plait::internal
