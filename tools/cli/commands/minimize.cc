#include "plait/debug/minimize.h"

#include <filesystem>

#include "plait/debug/values/table.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/save.h"
#include "plait/graph/io/temporary_folder.h"
#include "plait/tools/cli/array_streams.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/child_process.h"
#include "plait/tools/cli/compile_flags.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

// A smaller graph must fail with the same status, so that the search does not drift to another
// fault.
absl::StatusOr<FailingCase> minimize_by_command(const FailingCase& failing,
                                                const std::string& command,
                                                const CompileOptions& options) {
  constexpr int kCannotRun = 126;
  constexpr int kNotFound = 127;
  const TemporaryFolder folder;
  const std::string graph_path = folder.path() + "/graph.pb";
  const std::string inputs_path = folder.path() + "/inputs.safetensors";
  std::optional<int> first;
  const auto fails = [&](const Graph& graph, const std::vector<Array>& inputs) {
    throw_if_error(save(graph, graph_path));
    write_arrays(by_name(graph.inputs(), inputs), inputs_path);
    const int status = run_child({"sh", "-c", command + " \"$@\"", "sh", graph_path, inputs_path},
                                 first.has_value());
    if (!first && (status == kCannotRun || status == kNotFound))
      fail("--test: the shell cannot run the command.");
    if (!first) first = status;
    return status != 0 && status == first;
  };
  return minimize(failing, fails, options);
}

int minimize_file(const Arguments& arguments) {
  if (arguments.flags.count("nan") + arguments.flags.count("mismatch") +
          arguments.flags.count("test") !=
      1) {
    fail("minimize needs one of --nan, --mismatch and --test.");
  }
  for (const char* flag : {"against", "tolerance"}) {
    if (arguments.has(flag) && !arguments.has("mismatch")) fail("--", flag, " needs --mismatch.");
  }
  const CheckOptions options = {compile_options(arguments, std::nullopt),
                                arguments.number("tolerance")};
  const Device other = parse_device("against", arguments.value("against", "reference"));
  const std::string output = arguments.value("output", kStandardStream);
  const Form form = form_named(output_format(arguments));
  check_graph_output(output, form);
  const std::string inputs_path = arguments.value(
      "save-inputs",
      is_stream(output)
          ? ""
          : std::filesystem::path(output).replace_extension(".inputs.safetensors").string());
  if (!inputs_path.empty()) check_arrays_output({{"any", {}}}, inputs_path);

  const auto [graph, inputs] =
      bind_inputs(read_graph_input(arguments.operands[0]).graph, arguments);
  const FailingCase whole = {graph, inputs};
  const FailingCase small =
      value_or_throw(arguments.has("nan") ? minimize_nan(whole, options.compile)
                     : arguments.has("mismatch")
                         ? minimize_mismatch(whole, options, other)
                         : minimize_by_command(whole, arguments.value("test"), options.compile));
  write_graph_output(small.graph, output, form);
  if (!inputs_path.empty()) write_arrays(by_name(small.graph.inputs(), small.inputs), inputs_path);
  (is_standard_output(output) || is_standard_output(inputs_path) ? print_aside : print)(
      absl::StrCat("From ", counted(graph.num_nodes(), "node"), " to ", small.graph.num_nodes(),
                   ". Its inputs", inputs_path.empty() ? "" : ", in " + inputs_path, ":\n",
                   arrays_as_table(small.graph.inputs(), small.inputs)));
  return kFine;
}

}  // namespace

Command minimize_command() {
  return {
      .name = "minimize",
      .operands = {"GRAPH"},
      .summary = "Shrinks a graph and its inputs while a fault remains.",
      .details =
          R"(It takes out nodes, and gives the rest the values that those had. Then it cuts axes down where the
ops allow that. With -o small.pb, the inputs go to small.inputs.safetensors.)",
      .flags = with_compile_flags(
          joined_flags({{{"nan", "", "The fault is a NaN or an infinity in an output."},
                         {"mismatch", "", "The fault is that the outputs on two devices differ."},
                         {"against", "DEVICE", "For --mismatch. By default the reference."},
                         {"tolerance", "X", "For --mismatch, as in 'run --check'."},
                         {"test", "COMMAND",
                          "The fault is that this fails, with the same status as at first. A shell "
                          "runs it with two more words: the files of a graph and of its inputs."}},
                        graph_output_flags(),
                        {{"save-inputs", "FILE", "Where the small graph's inputs go."}},
                        input_flags()}),
          kDeviceToRunOn),
      .examples = {"plait minimize model.pb --random-inputs --test false -o small.txt"},
      .run = minimize_file};
}

}  // namespace plait::internal::cli
