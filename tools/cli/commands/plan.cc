#include "plait/exec/report.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/compile_flags.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

int plan(const Arguments& arguments) {
  const CompileOptions options = compile_options(arguments, cuda());
  const Graph graph = read_graph_input(arguments.operands[0]).graph;
  const std::string report = plan_report(
      graph, options, {.buffers = !arguments.has("no-buffers"), .source = arguments.has("source")});
  write_report(arguments.value("output", kStandardStream), report);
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
          {{"source", "", "Adds the CUDA source of the kernels."},
           {"no-buffers", "", "Leaves out the memory plan."},
           {"output", "FILE", "Where to write, instead of standard output.", {}, 'o'}},
          "cuda, the default, which stands for an H100; or cpu."),
      .examples = {"plait plan model.pb", "plait plan model.pb --source -o plan.txt",
                   "plait plan model.pb --device cpu --numerics relaxed"},
      .run = plan};
}

}  // namespace plait::internal::cli
