#include "plait/graph/diff/diff.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "plait/debug/view/view.h"
#include "plait/graph/core/fail.h"
#include "plait/tools/cli/array_streams.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"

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

// The first file is the expected one. A .npy file's array has only the file's name.
CheckResult compare_files(const NamedArrays& before, const NamedArrays& after,
                          const Arguments& arguments) {
  CompareOptions tolerance = read_tolerance(arguments);
  tolerance.relative = tolerance.relative.value_or(0);
  const auto is_npy = [](const std::string& path) {
    return path.ends_with(".npy") || path == kStandardStream;
  };
  if (before.size() == 1 && after.size() == 1 && std::ranges::any_of(arguments.operands, is_npy)) {
    return value_or_throw(compare(after.begin()->second, before.begin()->second, tolerance));
  }
  return value_or_throw(compare(after, before, tolerance));
}

int diff_files(const Arguments& arguments) {
  const std::string& first = arguments.operands[0];
  const std::string& second = arguments.operands[1];
  const std::string output = arguments.value("output", kStandardStream);
  const std::string format = diff_format(arguments, output);
  check_report_output(output);
  if (arguments.has("summary") && format != "text") fail("--summary is only for --format text.");
  const std::variant<Graph, NamedArrays> before = read_graph_or_arrays(first);
  const std::variant<Graph, NamedArrays> after = read_graph_or_arrays(second);
  const bool are_graphs = std::holds_alternative<Graph>(before);
  if (before.index() != after.index()) {
    fail(input_name(are_graphs ? first : second), " is a graph, but ",
         input_name(are_graphs ? second : first), " holds arrays.");
  }
  if (!are_graphs) {
    if (format != "text" || arguments.has("scope") || arguments.has("summary")) {
      fail(
          "--scope, --summary and the formats other than text are for graphs, but the files hold "
          "arrays.");
    }
    const CheckResult verdict =
        compare_files(std::get<NamedArrays>(before), std::get<NamedArrays>(after), arguments);
    write_report(output, verdict.passed ? "" : verdict.text);
    return verdict.passed ? kFine : kFound;
  }
  if (arguments.has("rtol") || arguments.has("atol"))
    fail("--rtol and --atol are for arrays, but the files are graphs.");
  GraphDiff difference = value_or_throw(diff(std::get<Graph>(before), std::get<Graph>(after)));
  if (arguments.has("scope"))
    difference = value_or_throw(within_scope(difference, arguments.value("scope")));
  if (format == "json") {
    write_report(output, to_json(difference));
  } else if (format == "html") {
    write_report(output, to_html(difference, input_name(first) + " to " + input_name(second)));
  } else {
    write_report(output, to_text(difference, {.color = wants_color(arguments, output),
                                              .summary = arguments.has("summary")}));
  }
  return difference.empty() ? kFine : kFound;
}

}  // namespace

Command diff_command() {
  return {
      .name = "diff",
      .operands = {"BEFORE", "AFTER"},
      .summary =
          "Shows how two graphs differ in structure, or two files of arrays in their values.",
      .details =
          R"(Source lines and the order of nodes do not count. Ops, types, shapes, attributes, the bits of
constants, and the names, roles and order of inputs and outputs do.

Arrays are paired by name, and must be equal unless there is an --rtol or an --atol.

Exits with 0 if the two are the same, 1 if they differ, and 2 on an error.)",
      .flags =
          joined_flags({{{"scope", "SCOPE", "Only the changes to the nodes in this scope."},
                         {"summary", "", "Counts the changes by op, in the place of listing them."},
                         {.name = "format",
                          .help = "By default text, or with -o what the file's name ends in.",
                          .choices = {"text", "json", "html"}},
                         {"json", "", "The same as --format json."},
                         {"output", "FILE", "Where to write, instead of standard output.", {}, 'o'},
                         {.name = "color",
                          .help = "auto, the default, is on a terminal unless NO_COLOR is set.",
                          .choices = {"auto", "always", "never"}}},
                        tolerance_flags()}),
      .examples = {"plait diff model.pb model.txt",
                   "plait rewrite model.pb --passes autocast | plait diff model.pb - -o diff.html"},
      .run = diff_files};
}

}  // namespace plait::internal::cli
