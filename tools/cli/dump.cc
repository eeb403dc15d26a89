#include "plait/graph/fail.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"
#include "plait/tools/stablehlo/stablehlo.h"
#include "plait/tools/view/view.h"

namespace plait::internal::cli {
namespace {

int dump(const Arguments& arguments) {
  const std::string& path = arguments.operands[0];
  const std::string output = arguments.value("output", kStandardStream);
  const std::string format = output_format(arguments);
  const TextOptions text = {.provenance = !arguments.has("no-provenance")};
  if (!text.provenance && format != "text") fail("--no-provenance is only for --format text.");
  check_output(output, format == "binary");

  const auto [graph, weights] = read_graph_input(path);
  if (format == "dot") {
    write_output(output, {to_dot(graph)});
  } else if (format == "html") {
    write_output(output, {to_html(graph, input_name(path))});
  } else if (format == "stablehlo") {
    write_output(output, {value_or_throw(to_stablehlo(graph))});
  } else {
    write_graph_output(graph, output, form_named(format), text,
                       arguments.has("inline-weights") ? nullptr : &weights);
  }
  return kFine;
}

}  // namespace

Command dump_command() {
  return {
      .name = "dump",
      .operands = {"GRAPH"},
      .summary = "Prints a graph, converts it or draws it.",
      .details =
          R"(text, json, pbtxt and binary hold all of the graph, and every command reads them. dot is for
Graphviz, and html is one page that works offline. stablehlo is a module for XLA, which holds every
constant.

A printed graph refers to the weights file beside GRAPH, which is not read. A graph written with
-o gets a weights file of its own.)",
      .flags = {{.name = "format",
                 .help = "By default text, or with -o what the file's name ends in.",
                 .choices = {"text", "json", "pbtxt", "binary", "dot", "html", "stablehlo"}},
                {"output", "FILE", "Where to write, instead of standard output.", {}, 'o'},
                {"inline-weights", "", "Prints the constants of the weights file too."},
                {"no-provenance", "", "Leaves source lines, scopes and rewrites out of text."}},
      .examples = {"plait dump model.pb", "plait dump model.pb -o model.html",
                   "plait dump model.pb --format json", "plait dump model.pb -o model.mlir"},
      .run = dump};
}

}  // namespace plait::internal::cli
