#include "absl/strings/match.h"
#include "plait/debug/values/table.h"
#include "plait/graph/core/fail.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

int verify_file(const Arguments& arguments) {
  const std::string& path = arguments.operands[0];
  const absl::StatusOr<Graph> graph = guarded([&] {
    const GraphInput input = read_graph_input(path, Reading::on_use);
    const absl::Status weights = guarded([&] { input.weights.check_all(); });
    if (!weights.ok()) fail_with(weights.code(), input_name(path), ": ", weights.message());
    return input.graph;
  });
  if (!graph.ok()) {
    // A fault in the content starts with the file's name. Anything else kept it from being read.
    if (!absl::StartsWith(graph.status().message(), input_name(path) + ":")) {
      throw_if_error(graph.status());
    }
    complain(std::string(graph.status().message()));
    return kFound;
  }
  print(absl::StrCat(input_name(path), " is valid: ", counted(std::ssize(graph->inputs()), "input"),
                     ", ", counted(graph->num_nodes(), "node"), ", ",
                     counted(std::ssize(graph->outputs()), "output"), ".\n"));
  return kFine;
}

}  // namespace

Command verify_command() {
  return {
      .name = "verify",
      .operands = {"GRAPH"},
      .summary = "Checks that a graph is well formed.",
      .details =
          R"(Checks the syntax, that every value is defined once before its uses, that every node obeys its
op's type rule, and that the constants are there and have their checksums.

Exits with 0 if the graph is valid, 1 if it is not, and 2 if the file cannot be read.)",
      .flags = {},
      .examples = {"plait verify model.txt"},
      .run = verify_file};
}

}  // namespace plait::internal::cli
