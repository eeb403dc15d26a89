#include "plait/graph/core/fail.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"

namespace plait::internal::cli {
namespace {

int specialize_graph(const Arguments& arguments) {
  const std::string output = arguments.value("output", "-");
  const Form form = form_named(output_format(arguments));
  check_graph_output(output, form);
  if (!arguments.has("sizes")) fail("give the sizes, as in --sizes n=8.");
  write_graph_output(read_sizes(read_graph_input(arguments.operands[0]).graph, arguments), output,
                     form);
  return kFine;
}

}  // namespace

Command specialize_command() {
  return {.name = "specialize",
          .operands = {"GRAPH"},
          .summary = "Gives a graph's named sizes values.",
          .details = "A size that gets no value keeps its name.",
          .flags = joined_flags({{sizes_flag()}, graph_output_flags()}),
          .examples = {"plait specialize sized.pb --sizes n=8 -o fixed.pb"},
          .run = specialize_graph};
}

}  // namespace plait::internal::cli
