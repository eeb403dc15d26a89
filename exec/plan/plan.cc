#include "plait/exec/plan/plan.h"

#include "absl/strings/str_cat.h"
#include "plait/exec/plan/arena.h"
#include "plait/exec/plan/lower.h"
#include "plait/exec/plan/statement.h"

namespace plait::internal {
namespace {

std::string describe(const Kernel& kernel) {
  if (kernel.columns == 1) return absl::StrCat("kernel ", kernel.rows);
  return absl::StrCat("kernel ", kernel.rows, " x ", kernel.columns);
}

std::string describe(const Gemm& gemm) {
  return absl::StrCat("gemm ", to_string(gemm.dtype), " ",
                      bracketed(Ints{gemm.batch, gemm.m, gemm.n, gemm.k}));
}

std::string describe(const Convolution& call) {
  return absl::StrCat("cudnn ", to_string(call.dtype), " ", bracketed(call.input), " * ",
                      bracketed(call.weight));
}

}  // namespace

Plan make_plan(const Graph& graph, const PlanOptions& options) {
  Plan plan{.inputs = graph.inputs(), .outputs = graph.outputs()};
  const GraphData lowered = lower(graph.data(), options);
  plan.steps = fuse_tasks(make_tasks(lowered, options, plan), plan.buffers, options);
  lay_out_arena(plan);
  return plan;
}

std::string to_string(const Plan& plan) {
  std::string text;
  for (const Step& step : plan.steps) {
    int64_t bytes = 0;
    for (const Argument& argument : step.arguments) bytes += plan.buffers[argument.buffer].bytes();
    absl::StrAppend(&text, std::visit([](const auto& work) { return describe(work); }, step.work),
                    ", ", bytes, " bytes: ", step.label, "\n");
  }
  return absl::StrCat(text, "arena: ", plan.arena_bytes, " bytes\n");
}

}  // namespace plait::internal
