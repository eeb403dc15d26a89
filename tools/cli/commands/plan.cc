#include <algorithm>

#include "plait/exec/report.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/compile_flags.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const Target& gpu : named_gpus()) names.emplace_back(gpu.name);
  return names;
}

std::string report_for(const Arguments& arguments) {
  if (arguments.has("list-passes")) return passes_report();
  const CompileOptions options = compile_options(arguments, cuda());
  ReportOptions report = {.buffers = !arguments.has("no-buffers"),
                          .source = arguments.has("source")};
  if (arguments.has("after")) report.after = arguments.value("after");
  if (arguments.has("target")) {
    if (options.device.kind != Device::Kind::cuda)
      fail("--target names a GPU, so it needs --device cuda.");
    report.gpu = *std::ranges::find(named_gpus(), arguments.value("target"), &Target::name);
  }
  return plan_report(read_graph_input(arguments.operands[0]).graph, options, report);
}

int plan(const Arguments& arguments) {
  write_report(arguments.value("output", kStandardStream), report_for(arguments));
  return kFine;
}

}  // namespace

Command plan_command() {
  return {
      .name = "plan",
      .operands = {"GRAPH"},
      .summary = "Shows the kernels, library calls and memory that a graph compiles to.",
      .details =
          R"(Gives each step, the ops that it fuses, why it is not part of an earlier step, and where each
buffer lies. Planning needs no GPU.)",
      .flags = with_compile_flags(
          {{.name = "target",
            .help = "The GPU to plan for; by default h100.",
            .choices = target_names()},
           {.name = "list-passes",
            .help = "Lists the planner's passes, and takes no graph.",
            .replaces_operands = true},
           {"after", "PASS", "Shows the plan as it stands after that pass."},
           {"source", "", "Adds the CUDA source of the kernels."},
           {"no-buffers", "", "Leaves out the memory plan."},
           {"output", "FILE", "Where to write, instead of standard output.", {}, 'o'}},
          "cuda, the default, or cpu."),
      .examples = {"plait plan model.pb", "plait plan model.pb --source -o plan.txt",
                   "plait plan model.pb --target t4 --after lower_matmuls",
                   "plait plan --list-passes",
                   "plait plan model.pb --device cpu --numerics relaxed"},
      .run = plan};
}

}  // namespace plait::internal::cli
