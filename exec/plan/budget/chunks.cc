// The loop over a batch's chunks, and the memory of its sums.
#include <numeric>
#include <utility>

#include "plait/exec/plan/budget/passes.h"
#include "plait/rewrite/chunking/chunking.h"
#include "plait/rewrite/simplify/final.h"

namespace plait::internal {

GraphData chunk_the_batch(GraphData graph, const PlanOptions& options) {
  const std::optional<int64_t> size = options.savings.value().chunk_size;
  if (!size) return graph;
  return simplify_for_execution(in_chunks(std::move(graph), *size), options.relaxed);
}

// The loop copies its other initial values before its first step, so they may share that buffer.
void start_sums_in_place(Draft& draft) {
  Routine& routine = draft.routine;
  const Lifetimes lifetimes = find_lifetimes(routine);
  std::vector<int> memory_of(routine.buffers.size());
  std::iota(memory_of.begin(), memory_of.end(), 0);
  // From the end, since one loop's result may start the next.
  for (auto time = static_cast<int>(routine.steps.size()); time-- > 0;) {
    std::vector<Argument>& arguments = routine.steps[time].arguments;
    const auto* loop = routine.steps[time].as<Control>();
    if (loop != nullptr && loop->in_place) {
      const size_t operands = loop->bodies[0].inputs.size();
      for (size_t i = 0; i < loop->carries; ++i) {
        const int initial = arguments[i].buffer;
        const int result = arguments[operands + i].buffer;
        const auto others = std::span(arguments).subspan(loop->carries, operands - loop->carries);
        if (memory_of[initial] == initial && lifetimes.last_use[initial] == time &&
            routine.buffers[initial].kind == PlannedBuffer::Kind::arena &&
            routine.buffers[initial].bytes() == routine.buffers[result].bytes() &&
            std::ranges::count(others, initial, &Argument::buffer) == 0) {
          memory_of[initial] = memory_of[result];
        }
      }
    }
    for (Argument& argument : arguments) argument.buffer = memory_of[argument.buffer];
  }
}

}  // namespace plait::internal
