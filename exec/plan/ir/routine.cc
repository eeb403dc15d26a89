#include "plait/exec/plan/ir/routine.h"

#include <algorithm>
#include <iterator>
#include <set>

namespace plait::internal {

PlanTables PlanTables::continuation() const {
  return {.collectives = collectives,
          .first_constant = first_constant + std::ssize(constants),
          .first_site = first_site + std::ssize(index_errors)};
}

void PlanTables::append(PlanTables continued) {
  std::ranges::move(continued.constants, std::back_inserter(constants));
  std::ranges::move(continued.index_errors, std::back_inserter(index_errors));
  collectives = continued.collectives;
}

PlannedMemory memory_of(const Routine& routine, const PlanTables& tables, const Donors& donors) {
  PlannedMemory memory{.arena = routine.arena_bytes};
  for (const NamedType& input : routine.inputs) memory.inputs += input.type.num_bytes();
  for (size_t i = 0; i < routine.outputs.size(); ++i) {
    if (!donors.contains(i)) memory.outputs += routine.outputs[i].type.num_bytes();
  }
  for (const Array& constant : tables.constants) memory.constants += constant.type().num_bytes();
  return memory;
}

int64_t bytes_touched(const Routine& routine, const Step& step) {
  const auto* fused = step.as<FusedGemm>();
  const Gemm* gemm = fused != nullptr ? &fused->gemm : step.as<Gemm>();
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

std::array<Step, 2> unfused(const Step& step, const Argument& result) {
  const auto& fused = std::get<FusedGemm>(step.work);
  const std::vector<Argument>& all = step.arguments;
  Step matmul = {fused.gemm, {all[0], all[1], {result.buffer, result.offset, true}}};
  if (fused.gemm.adds_bias) matmul.arguments.push_back(all[2]);
  const auto first = all.begin() + fused.first_epilogue_argument();
  Step kernel = {fused.epilogue, {first, first + fused.result_argument}};
  kernel.arguments.push_back({result.buffer, result.offset});
  return {std::move(matmul), std::move(kernel)};
}

void remove_kernel_argument(Step& step, int argument) {
  for (Instruction& one : std::get<Kernel>(step.work).instructions) {
    const bool has_argument = one.kind == Instruction::Kind::load || one.writes();
    if (has_argument && one.argument > argument) --one.argument;
  }
  step.arguments.erase(step.arguments.begin() + argument);
}

Lifetimes find_lifetimes(const Routine& routine) {
  const std::vector<int> never(routine.buffers.size(), kNeverUsed);
  Lifetimes lifetimes = {never, never};
  for (int time = 0; time < std::ssize(routine.steps); ++time) {
    for (const Argument& argument : routine.steps[time].arguments) {
      int& first = lifetimes.first_use[argument.buffer];
      if (first == kNeverUsed) first = time;
      lifetimes.last_use[argument.buffer] = time;
    }
  }
  return lifetimes;
}

void for_each_step(const Routine& routine,
                   const std::function<void(const Routine&, const Step&)>& visit) {
  for (const Step& step : routine.steps) {
    visit(routine, step);
    if (const auto* control = std::get_if<Control>(&step.work)) {
      for (const Routine& body : control->bodies) for_each_step(body, visit);
    }
  }
}

bool may_fail(const Step& step) {
  if (const auto* kernel = std::get_if<Kernel>(&step.work)) return kernel->checks_indices();
  if (const auto* call = step.as<CustomCall>()) return !call->is_builtin();
  const auto* control = std::get_if<Control>(&step.work);
  return control != nullptr && std::ranges::any_of(control->bodies, [](const Routine& body) {
           return std::ranges::any_of(body.steps, may_fail);
         });
}

bool is_generated(const Step& step) {
  const auto* call = step.as<CustomCall>();
  if (call != nullptr) return call->is_builtin();
  return step.as<Kernel>() != nullptr || step.as<FusedGemm>() != nullptr;
}

}  // namespace plait::internal
