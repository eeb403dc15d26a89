#include "plait/exec/report.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/plan/budget.h"
#include "plait/exec/plan/ir/text.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

void check_has_plan(const CompileOptions& options) {
  if (options.device.kind == Device::Kind::reference) {
    fail("the reference interprets a graph node by node, and has no plan. Use cpu or cuda.");
  }
}

Plan plan_for(const Graph& graph, const CompileOptions& options) {
  check_has_plan(options);
  PlanOptions planning = plan_options_for(graph, options);
  return plan_within_budget(graph, planning);
}

PlanTotals totals_of(const Plan& plan) {
  PlanTotals totals;
  for_each_step(plan, [&](const Routine& routine, const Step& step) {
    if (std::holds_alternative<Control>(step.work)) return;
    ++(is_generated(step) ? totals.kernels : totals.library_calls);
    totals.bytes_touched += bytes_touched(routine, step);
  });
  return totals;
}

std::string summary_of(const Plan& plan) {
  const PlannedMemory memory = memory_of(plan, plan, plan.donors);
  const PlanTotals totals = totals_of(plan);
  return absl::StrCat("peak: ", memory.peak(), " bytes, with ", memory.inputs, " of inputs, ",
                      memory.outputs, " of outputs and ", memory.constants, " of constants\n",
                      "steps: ", totals.kernels, " generated, ", totals.library_calls,
                      " in libraries, over ", totals.bytes_touched, " bytes\n");
}

std::string savings_of(const Plan& plan, const PlanOptions& options) {
  if (!options.savings) return "";
  int64_t repeats = 0;
  for_each_step(plan, [&](const Routine&, const Step& step) { repeats += step.is_repeat ? 1 : 0; });
  const std::optional<int64_t> chunk = options.savings->chunk_size;
  return absl::StrCat("budget: ", options.memory_budget, " bytes, with ",
                      chunk ? absl::StrCat("chunks of ", *chunk, " and ") : "", repeats,
                      " repeated steps\n");
}

std::string source_of(const Plan& plan) {
  const CudaSource source = generate_cuda_source(plan);
  std::string text;
  for (size_t module = 0; module < source.modules.size(); ++module) {
    absl::StrAppend(&text, "\n// Module ", module, "\n");
    for (size_t step = 0; step < source.launches.size(); ++step) {
      const std::optional<CudaLaunch>& launch = source.launches[step];
      if (!launch || launch->module != module) continue;
      absl::StrAppend(&text, "// Step ", step + 1, ": ", launch->name, "<<<", launch->blocks, ", ",
                      launch->threads, ">>>\n");
    }
    text += source.modules[module];
  }
  return text;
}

std::string conditions_of(const PlanPass& pass) {
  std::vector<std::string> words;
  for (const auto& [condition, word] : {std::pair(kOnGpu, "CUDA"),
                                        {kRelaxed, "relaxed"},
                                        {kDeterministic, "deterministic"},
                                        {kTopLevel, "not in subgraphs"},
                                        {kOverBudget, "over budget"}}) {
    if ((pass.conditions & condition) != 0) words.emplace_back(word);
  }
  return words.empty() ? "" : absl::StrCat(" (", absl::StrJoin(words, ", "), ")");
}

}  // namespace

PlannedMemory planned_memory(const Graph& graph, const CompileOptions& options) {
  const Plan plan = plan_for(graph, options);
  return memory_of(plan, plan, plan.donors);
}

PlanTotals plan_totals(const Graph& graph, const CompileOptions& options) {
  return totals_of(plan_for(graph, options));
}

std::string plan_report(const Graph& graph, const CompileOptions& options,
                        const ReportOptions& report) {
  if (report.source && options.device.kind != Device::Kind::cuda) {
    fail("only a plan for cuda has kernel source.");
  }
  check_has_plan(options);
  PlanOptions planning = plan_options_for(graph, options, report.gpu);
  planning.verify = true;
  const PlanTextOptions text = {
      .locations = report.locations, .reasons = true, .buffers = report.buffers};
  if (report.after) {
    if (report.source) fail("only the finished plan has kernel source.");
    if (options.memory_budget > 0) plan_within_budget(graph, planning);
    return to_string(draft_after(*report.after, graph, planning), text);
  }
  const Plan plan = plan_within_budget(graph, planning);
  return absl::StrCat(to_string(plan, text), summary_of(plan), savings_of(plan, planning),
                      report.source ? source_of(plan) : "");
}

std::string passes_report() {
  constexpr std::array kForms = {"graph", "tasks", "steps"};
  std::string text;
  std::optional<Draft::Form> form;
  for (const PlanPass& pass : plan_passes()) {
    if (std::exchange(form, pass.form) != pass.form) {
      absl::StrAppend(&text, kForms.at(static_cast<size_t>(pass.form)), ":\n");
    }
    absl::StrAppend(&text, "  ", std::string(pass.name), conditions_of(pass), "\n      ",
                    std::string(pass.summary), "\n");
    if (pass.leaves != nullptr)
      absl::StrAppend(&text, "      Afterwards: ", std::string(pass.leaves->text), "\n");
  }
  return text;
}

double time_runs(const Program& program, std::vector<Array> inputs) {
  constexpr double kBatchMicroseconds = 50'000;
  const Device device = program.device();
  for (Array& input : inputs) input = value_or_throw(to_device(input, device));
  const auto mean_of = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) throw_if_error(program.run(inputs).status());
    throw_if_error(synchronize(device));
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
               .count() /
           runs;
  };
  if (device.kind == Device::Kind::cuda) mean_of(4);  // These capture the CUDA graph.
  const int runs = static_cast<int>(std::clamp(kBatchMicroseconds / mean_of(1), 1.0, 1000.0));
  return std::min(mean_of(runs), mean_of(runs));
}

std::vector<StepTime> profile_steps(const Graph& graph, const CompileOptions& options,
                                    const std::vector<Array>& inputs) {
  check_has_plan(options);
  const auto fits = [](const Array& given, const NamedType& input) {
    return given.type() == input.type;
  };
  if (!std::ranges::equal(inputs, graph.inputs(), fits)) {
    fail("profile: the arrays do not have the types of the graph's inputs.");
  }
  CompileOptions keeping_inputs = options;
  keeping_inputs.donate.clear();
  if (options.memory_budget > 0) {
    for (const auto& [output, input] : find_donors(graph, options.donate))
      keeping_inputs.memory_budget += inputs[input].type().num_bytes();
  }
  return make_executable(graph, keeping_inputs)->profile(inputs);
}

}  // namespace plait::internal
