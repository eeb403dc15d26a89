#include "plait/graph/diff/diff.h"

#include <cstdlib>
#include <string_view>

#include "plait/graph/core/fail.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"
#include "plait/tools/view/view.h"

namespace plait::internal::cli {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool wants_color(const Arguments& arguments, const std::string& output) {
  const std::string when = arguments.value("color", "auto");
  if (when != "auto") return when == "always";
  return output == kStandardStream && output_is_terminal() && environment("NO_COLOR").empty() &&
         environment("TERM") != "dumb";
}

std::string diff_format(const Arguments& arguments, const std::string& output) {
  std::string format = arguments.value("format");
  if (arguments.has("json") && !format.empty() && format != "json") {
    fail("--json and --format ", format, " contradict each other.");
  }
  if (!format.empty()) return format;
  if (arguments.has("json") || output.ends_with(".json")) return "json";
  return output.ends_with(".html") ? "html" : "text";
}

int diff_files(const Arguments& arguments) {
  const std::string& first = arguments.operands[0];
  const std::string& second = arguments.operands[1];
  const std::string output = arguments.value("output", kStandardStream);
  const std::string format = diff_format(arguments, output);
  check_report_output(output);
  const Graph before = read_graph_input(first).graph;
  const Graph after = read_graph_input(second).graph;
  const GraphDiff difference = value_or_throw(diff(before, after));
  if (format == "json") {
    write_report(output, to_json(difference));
  } else if (format == "html") {
    write_report(output, to_html(difference, input_name(first) + " to " + input_name(second)));
  } else {
    write_report(output, to_text(difference, {.color = wants_color(arguments, output)}));
  }
  return difference.empty() ? kFine : kFound;
}

}  // namespace

Command diff_command() {
  return {
      .name = "diff",
      .operands = {"BEFORE", "AFTER"},
      .summary = "Shows how two graphs differ in structure.",
      .details =
          R"(Source lines and the order of nodes do not count. Ops, types, shapes, attributes, the bits of
constants, and the names, roles and order of inputs and outputs do.

Exits with 0 if the graphs are the same, 1 if they differ, and 2 on an error.)",
      .flags = {{.name = "format",
                 .help = "By default text, or with -o what the file's name ends in.",
                 .choices = {"text", "json", "html"}},
                {"json", "", "The same as --format json."},
                {"output", "FILE", "Where to write, instead of standard output.", {}, 'o'},
                {.name = "color",
                 .help = "auto, the default, is on a terminal unless NO_COLOR is set.",
                 .choices = {"auto", "always", "never"}}},
      .examples = {"plait diff model.pb model.txt",
                   "plait rewrite model.pb --passes autocast | plait diff model.pb - -o diff.html"},
      .run = diff_files};
}

}  // namespace plait::internal::cli
