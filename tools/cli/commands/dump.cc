#include "absl/strings/numbers.h"
#include "plait/debug/view/view.h"
#include "plait/graph/core/fail.h"
#include "plait/interop/stablehlo/stablehlo.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

SaveOptions save_options(const Arguments& arguments, const std::string& format, bool is_file) {
  SaveOptions options;
  if (!arguments.has("inline-limit")) return options;
  if (!is_file || (format != "text" && format != "json" && format != "pbtxt")) {
    fail("--inline-limit is only for text, JSON or pbtxt that is written with -o FILE.");
  }
  const std::string text = arguments.value("inline-limit");
  if (!absl::SimpleAtoi(text, &options.inline_limit_bytes) || options.inline_limit_bytes < 0) {
    fail("--inline-limit must be a number of bytes, not '", text, "'.");
  }
  return options;
}

int dump(const Arguments& arguments) {
  const std::string& path = arguments.operands[0];
  const std::string output = arguments.value("output", kStandardStream);
  const std::string format = output_format(arguments);
  const TextOptions text = {.provenance = !arguments.has("no-provenance")};
  if (!text.provenance && format != "text") fail("--no-provenance is only for --format text.");
  const SaveOptions save = save_options(arguments, format, !is_stream(output));
  if (format == "dot" || format == "html" || format == "stablehlo") {
    check_report_output(output);
  } else {
    check_graph_output(output, form_named(format));
  }

  const auto [whole, weights] = read_graph_input(path, Reading::on_use);
  const Graph graph = read_sizes(whole, arguments);
  if (format == "dot") {
    write_report(output, to_dot(graph));
  } else if (format == "html") {
    write_report(output, to_html(graph, input_name(path)));
  } else if (format == "stablehlo") {
    write_report(output, value_or_throw(to_stablehlo(graph)));
  } else {
    write_graph_output(graph, output, form_named(format),
                       {save, text, arguments.has("inline-weights") ? nullptr : &weights});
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
constant, and needs --sizes for any named sizes.

On a terminal or in a pipe, a text refers to the file that has its large constants, which is not
read. What goes to a file does not depend on GRAPH.)",
      .flags = {{.name = "format",
                 .help = "By default text, or with -o what the file's name ends in.",
                 .choices = {"text", "json", "pbtxt", "binary", "dot", "html", "stablehlo"}},
                {"output", "FILE", "Where to write, instead of standard output.", {}, 'o'},
                sizes_flag(),
                {"inline-weights", "", "Prints the large constants too."},
                {"inline-limit", "BYTES",
                 "With -o, puts a text's larger constants in a weights file beside it."},
                {"no-provenance", "", "Leaves source lines, scopes and rewrites out of text."}},
      .examples = {"plait dump model.pb", "plait dump model.pb -o model.html",
                   "plait dump model.pb --format json", "plait dump model.pb -o model.mlir"},
      .run = dump};
}

}  // namespace plait::internal::cli
