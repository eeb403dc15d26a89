// Fusion may put a recomputed activation back into the kernel of its original, which then writes
// the same values twice. This keeps one buffer, if only library calls read the other.
#include <algorithm>
#include <numeric>

#include "plait/exec/plan/ir/kernel_builder.h"
#include "plait/exec/plan/memory/passes.h"

namespace plait::internal {
namespace {

struct Uses {
  int writers = 0;
  // Later stages take a kernel's arguments to be different buffers.
  bool only_libraries_read = true;
};

std::vector<Uses> find_uses(const Routine& routine) {
  std::vector<Uses> uses(routine.buffers.size());
  for (const Step& step : routine.steps) {
    for (const Argument& argument : step.arguments) {
      if (argument.is_written) {
        ++uses[argument.buffer].writers;
      } else if (step.as<LibraryCall>() == nullptr) {
        uses[argument.buffer].only_libraries_read = false;
      }
    }
  }
  return uses;
}

void remove_store(Step& step, int store) {
  Instructions& instructions = std::get<Kernel>(step.work).instructions;
  const int argument = instructions[store].argument;
  instructions[store] = {};  // now a constant that nothing reads
  instructions = without_dead_instructions(instructions);
  remove_kernel_argument(step, argument);
}

}  // namespace

void drop_duplicate_stores(Draft& draft) {
  if (!draft.recomputes) return;
  Routine& routine = draft.routine;
  const std::vector<Uses> uses = find_uses(routine);
  std::vector<int> kept_for(routine.buffers.size());
  std::iota(kept_for.begin(), kept_for.end(), 0);
  for (Step& step : routine.steps) {
    for (Argument& argument : step.arguments) argument.buffer = kept_for[argument.buffer];
    const auto* kernel = std::get_if<Kernel>(&step.work);
    if (kernel == nullptr) continue;
    const auto buffer_of = [&](const Instruction& store) {
      return step.arguments[store.argument].buffer;
    };
    const auto is_only_write = [&](const Instruction& one) {
      return one.kind == Instruction::Kind::store && uses[buffer_of(one)].writers == 1 &&
             routine.buffers[buffer_of(one)].kind == PlannedBuffer::Kind::arena;
    };
    const Instructions& all = kernel->instructions;
    for (int id = 0; id < std::ssize(all); ++id) {
      const Instruction& copy = all[id];
      if (!is_only_write(copy) || !uses[buffer_of(copy)].only_libraries_read) continue;
      const auto original =
          std::find_if(all.begin(), all.begin() + id, [&](const Instruction& one) {
            return is_only_write(one) && one.operands == copy.operands && one.index == copy.index &&
                   one.guard == copy.guard && one.dtype == copy.dtype &&
                   routine.buffers[buffer_of(one)].elements ==
                       routine.buffers[buffer_of(copy)].elements;
          });
      if (original == all.begin() + id) continue;
      kept_for[buffer_of(copy)] = buffer_of(*original);
      remove_store(step, id--);
    }
  }
}

}  // namespace plait::internal
