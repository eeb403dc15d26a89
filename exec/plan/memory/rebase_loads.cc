// The steps of an unrolled loop differ only in where their slices start. With that in the pointer,
// they are one kernel to compile.
#include <algorithm>
#include <ranges>

#include "plait/exec/plan/memory/passes.h"

namespace plait::internal {

void rebase_loads(Draft& draft) {
  constexpr int64_t kVector = 16;  // The widest access, in elements of a byte.
  for (Step& step : draft.routine.steps) {
    auto* kernel = std::get_if<Kernel>(&step.work);
    if (kernel == nullptr) continue;
    std::vector<int64_t> starts;
    for (const Argument& argument : step.arguments) {
      const int64_t end = draft.routine.buffers[argument.buffer].elements / kVector * kVector;
      starts.push_back(argument.is_written ? 0 : end);
    }
    auto loads = std::views::filter(kernel->instructions, [](const Instruction& instruction) {
      return instruction.kind == Instruction::Kind::load;
    });
    for (const Instruction& load : loads) {
      const DType stored = draft.routine.buffers[step.arguments[load.argument].buffer].dtype;
      const int64_t first = load.dtype == stored ? load.index.min() / kVector * kVector : 0;
      starts[load.argument] = std::clamp<int64_t>(first, 0, starts[load.argument]);
    }
    for (Instruction& load : loads) {
      step.arguments[load.argument].offset = starts[load.argument];
      load.index = load.index - starts[load.argument];
    }
  }
}

}  // namespace plait::internal
