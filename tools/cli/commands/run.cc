#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/array_forms.h"
#include "plait/graph/io/scanner.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/check/checks.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/compile_flags.h"
#include "plait/tools/cli/elements.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/profile.h"
#include "plait/tools/cli/streams.h"
#include "plait/tools/cli/table.h"

namespace plait::internal::cli {
namespace {

std::optional<double> read_tolerance(const Arguments& arguments) {
  if (!arguments.has("tolerance")) return std::nullopt;
  if (!arguments.has("check")) fail("--tolerance needs --check.");
  const std::string text = arguments.value("tolerance");
  double tolerance = 0;
  if (!absl::SimpleAtod(text, &tolerance) || !std::isfinite(tolerance) || tolerance < 0) {
    fail("--tolerance must be a number from 0, such as 1e-3, not '", text, "'.");
  }
  return tolerance;
}

bool wants_profile(const Arguments& arguments) {
  return arguments.has("profile") || arguments.has("trace");
}

// The name that decides the format of the outputs.
std::string format_name(const std::string& output) {
  return is_stream(output) && !output.ends_with(".npy") && !output.ends_with(".npz")
             ? "outputs.safetensors"
             : output;
}

// So that a long run is not lost to a slip in a flag.
void check_flags(const Arguments& arguments, const Graph& graph, Device device) {
  if (device == reference() && (arguments.has("check") || wants_profile(arguments))) {
    fail(arguments.has("check") ? "--check" : "--profile", " needs --device cpu or cuda.");
  }
  throw_if_error(check_device(device));
  const std::string output = arguments.value("output");
  if (!output.empty()) {
    check_output(output, /*is_binary=*/true);
    check_arrays_fit_file(graph.outputs(), format_name(output));
  }
  if (!arguments.has("trace")) return;
  check_report_output(arguments.value("trace"));
  if (arguments.value("trace") == output) fail("--trace and --output are both ", output, ".");
}

Arrays run_plainly(const Graph& graph, const Arrays& inputs, const CompileOptions& options,
                   bool is_random) {
  try {
    return run_to_host(graph, inputs, options);
  } catch (const Error& error) {
    if (!is_random || error.code() != absl::StatusCode::kOutOfRange) throw;
    fail(error.what(), "\nIf the index is computed from a random input, give that with --inputs.");
  }
}

void write_outputs(const GraphRun& run, const std::string& path) {
  NamedArrays arrays;
  for (size_t i = 0; i < run.outputs.size(); ++i) {
    arrays.emplace(run.graph.data().outputs[i].name, run.outputs[i]);
  }
  write_output(path, encode_arrays(arrays, format_name(path)).pieces());
}

std::string outputs_as_text(const GraphRun& run, Device device) {
  Rows rows;
  for (size_t i = 0; i < run.outputs.size(); ++i) {
    rows.push_back({quote_if_needed(run.graph.data().outputs[i].name),
                    to_string(run.outputs[i].type()), summarize_elements(run.outputs[i])});
  }
  return absl::StrCat("Outputs on ", to_string(device), ":\n", format_table(rows, "lll"));
}

int run_file(const Arguments& arguments) {
  const CompileOptions options = compile_options(arguments, std::nullopt);
  const std::optional<double> tolerance = read_tolerance(arguments);
  GraphRun run{.graph = read_graph_input(arguments.operands[0]).graph};
  check_flags(arguments, run.graph, options.device);
  BoundGraph bound = bind_inputs(run.graph, arguments);
  run.graph = bound.graph;
  run.inputs = std::move(bound.inputs);
  run.outputs = run_plainly(run.graph, run.inputs, options, arguments.has("random-inputs"));

  const bool output_is_taken =
      is_standard_output(arguments.value("output")) || is_standard_output(arguments.value("trace"));
  const auto report = output_is_taken ? print_aside : print;
  if (arguments.has("output")) write_outputs(run, arguments.value("output"));
  report(outputs_as_text(run, options.device));

  bool found = false;
  const auto tell = [&](const Verdict& verdict) {
    report("\n" + verdict.text);
    found |= verdict.found;
  };
  if (arguments.has("check-nan")) tell(check_for_nan(run, options));
  if (arguments.has("check")) tell(check_against_reference(run, options, tolerance));
  if (wants_profile(arguments)) {
    const std::vector<StepTime> steps = profile_steps(run.graph, options, run.inputs);
    report("\nThe steps of 'plait plan', the slowest first:\n" + profile_as_text(steps));
    report(absl::StrFormat("A whole run takes %.1f microseconds.\n",
                           time_runs(run.graph, options, run.inputs)));
    if (arguments.has("trace")) {
      write_report(arguments.value("trace"), profile_as_trace(steps, options.device));
    }
  }
  return found ? kFound : kFine;
}

}  // namespace

Command run_command() {
  return {
      .name = "run",
      .operands = {"GRAPH"},
      .summary = "Runs a graph, and checks or profiles the run.",
      .details =
          R"(Arrays go to the inputs of the same names, and a .npy file's array is named after the file. The
outputs are summed up, and written if there is an -o.

--check compares the outputs with those of the float64 reference. It then stores every node's
result, and compares each with what the reference makes of the same operands. If all of those agree
but the outputs do not, it names the node where rounding outgrows the tolerance, or the one whose
fusion is to blame. It takes at least two runs of the reference, which is slow.

Exits with 1 if --check or --check-nan finds something.)",
      .flags = with_compile_flags(
          {{"inputs",
            "[NAME=]FILE...",
            "Safetensors, .npy or .npz files, one or more. With a NAME, a file is for that input, "
            "or that tree of inputs.",
            {},
            'i',
            true},
           {"convert-inputs", "", "Casts arrays to the element types of their inputs."},
           {"random-inputs", "",
            "Makes up the inputs that are not given: floats from -1 to 1, and indices in range."},
           {"seed", "N", "For --random-inputs. The default is 0."},
           {"output",
            "FILE",
            "A .safetensors, .npz or .npy file. Standard output gets safetensors.",
            {},
            'o'},
           {"check", "", "Names the first node that departs from the reference."},
           {"tolerance", "X",
            "For --check, relative to an array's largest element. The default goes by the type: "
            "1.5e-5 for f32, 3.9e-3 for f16 and 3.1e-2 for bf16."},
           {"check-nan", "", "Names the first node that makes a NaN or an infinity."},
           {"profile", "", "Gives the time of each step."},
           {"trace", "FILE", "Profiles, and writes a trace for ui.perfetto.dev."}},
          "cpu, cuda, cuda:N or reference. By default cuda if there is a GPU."),
      .examples = {"plait run model.pb --inputs inputs.npz -o outputs.safetensors",
                   "plait run model.pb --inputs x=batch.npy --random-inputs --check --check-nan",
                   "plait run model.pb --random-inputs --profile --trace trace.json"},
      .run = run_file};
}

}  // namespace plait::internal::cli
