#include "plait/rewrite/passes/extract.h"

#include "plait/debug/checks/node_walker.h"
#include "plait/graph/core/fail.h"
#include "plait/rewrite/passes/excerpt.h"
#include "plait/tools/cli/array_streams.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/compile_flags.h"

namespace plait::internal::cli {
namespace {

int extract_part(const Arguments& arguments) {
  const std::string output = arguments.value("output", "-");
  const Form form = form_named(output_format(arguments));
  check_graph_output(output, form);
  if (arguments.has("save-inputs") != (arguments.has("inputs") || arguments.has("random-inputs"))) {
    fail("--save-inputs goes with --inputs or --random-inputs.");
  }
  const CompileOptions options = compile_options(
      arguments, arguments.has("save-inputs") ? std::nullopt : std::optional(cpu()));
  BoundGraph whole = {read_graph_input(arguments.operands[0]).graph};
  if (arguments.has("save-inputs")) whole = bind_inputs(whole.graph, arguments);
  const Excerpt part =
      cut_out(whole.graph.data(),
              {arguments.value("scope"), arguments.values("from"), arguments.values("to")});
  if (arguments.has("save-inputs")) {
    const std::string path = arguments.value("save-inputs");
    check_arrays_output(part.graph.inputs(), path);
    write_arrays(
        by_name(part.graph.inputs(), values_at(whole.graph, whole.inputs, part.inputs, options)),
        path);
  }
  write_graph_output(part.graph, output, form);
  return kFine;
}

}  // namespace

Command extract_command() {
  return {
      .name = "extract",
      .operands = {"GRAPH"},
      .summary = "Takes the part of a graph in a scope, or between values.",
      .details =
          R"(A node is taken if it meets all of --scope, --from and --to that are given. A value is the 7 of %7,
or the name of an input, an output or a tap. What the part reads of the rest becomes an input, which
for %7 is called v7. Without --to, what the rest reads of it becomes an output.)",
      .flags = with_compile_flags(
          joined_flags(
              {{{"scope", "SCOPE", "The nodes in this scope, forward and backward."},
                {"from", "VALUE...", "The nodes that depend on these values.", {}, '\0', true},
                {"to",
                 "VALUE...",
                 "The nodes that these values need. They are the outputs.",
                 {},
                 '\0',
                 true}},
               graph_output_flags(),
               {{"save-inputs", "FILE",
                 "Runs the whole graph, and writes what the part's inputs are there."}},
               input_flags()}),
          kDeviceToRunOn),
      .examples =
          {"plait extract model.pb --from 2 --to 3",
           "plait extract model.pb --from 2 -o part.pb --random-inputs --save-inputs part.npz"},
      .run = extract_part};
}

}  // namespace plait::internal::cli
