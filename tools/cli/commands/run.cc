#include <algorithm>

#include "plait/debug/checks/rounding.h"
#include "plait/debug/profile.h"
#include "plait/debug/view/view.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/io/scanner.h"
#include "plait/rewrite/passes/taps.h"
#include "plait/tools/cli/array_streams.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/compile_flags.h"
#include "plait/tools/cli/pass_flags.h"
#include "plait/tools/cli/streams.h"
#include "plait/trace/replayer.h"

namespace plait::internal::cli {
namespace {

bool wants_profile(const Arguments& arguments) {
  return arguments.has("profile") || arguments.has("trace");
}

Graph graph_to_run(const Arguments& arguments) {
  const Pipeline pipeline = read_pipeline(arguments);
  const Graph graph = read_graph_input(arguments.operands[0]).graph;
  if (!arguments.has("tap")) return apply_and_report(pipeline, graph);
  return value_or_throw(
      expose_taps(apply_and_report(pipeline, value_or_throw(tap(graph, arguments.values("tap"))))));
}

// So that a long run is not lost to a slip in a flag.
void check_flags(const Arguments& arguments, const Graph& graph, Device device) {
  const auto needs = [&](const char* flag, const std::vector<std::string>& others,
                         const char* text) {
    const auto has = [&](const std::string& other) { return arguments.has(other); };
    if (has(flag) && std::ranges::none_of(others, has)) fail("--", flag, " needs ", text, ".");
  };
  needs("tolerance", {"check", "check-grads", "check-rounding"},
        "--check, --check-grads or --check-rounding");
  needs("wrt", {"check-grads"}, "--check-grads");
  needs("rtol", {"expect"}, "--expect");
  needs("atol", {"expect"}, "--expect");
  if (device == reference() && (arguments.has("check") || wants_profile(arguments))) {
    fail(arguments.has("check") ? "--check" : "--profile", " needs --device cpu or cuda.");
  }
  throw_if_error(check_device(device));
  if (arguments.has("output")) check_arrays_output(graph.outputs(), arguments.value("output"));
  std::map<std::string, std::string> writers;
  for (const std::string flag : {"output", "trace", "html"}) {
    if (!arguments.has(flag)) continue;
    if (flag != "output") check_report_output(arguments.value(flag));
    const auto [entry, is_new] = writers.emplace(arguments.value(flag), flag);
    if (!is_new) fail("--", flag, " and --", entry->second, " are both ", entry->first, ".");
  }
}

// By the names of outputs. A file need not have all of them.
NamedArrays read_expected(const Arguments& arguments, const Graph& graph) {
  const std::vector<std::string> outputs = names_of(graph.data().outputs);
  NamedArrays expected;
  for (const std::string& path : arguments.values("expect")) {
    const NamedArrays arrays = read_arrays(path);
    if (arrays.empty()) fail("--expect: ", input_name(path), " has no array.");
    for (const auto& [given, array] : arrays) {
      const std::string name = arrays.size() == 1 && outputs.size() == 1 ? outputs[0] : given;
      if (std::ranges::count(outputs, name) == 0) {
        fail("--expect: ", input_name(path), " has ", quote(name),
             ", but the graph has no such output.", did_you_mean(name, outputs));
      }
      if (!expected.emplace(name, array).second)
        fail("--expect: ", quote(name), " is in two files.");
    }
  }
  return expected;
}

CheckResult compare_outputs(NamedArrays outputs, const NamedArrays& expected,
                            const CompareOptions& tolerance) {
  const size_t left_out =
      std::erase_if(outputs, [&](const auto& entry) { return !expected.contains(entry.first); });
  CheckResult verdict = value_or_throw(compare(outputs, expected, tolerance));
  verdict.text = "Against the expected outputs:\n" + verdict.text;
  if (left_out > 0) absl::StrAppend(&verdict.text, "Nothing is expected of ", left_out, " more.\n");
  return verdict;
}

Arrays run_once(const BoundGraph& bound, const CompileOptions& options, bool is_random) {
  try {
    return run_to_host(value_or_throw(compile(bound.graph, options)), bound.inputs);
  } catch (const Error& error) {
    if (!is_random || error.code() != absl::StatusCode::kOutOfRange) throw;
    fail(error.what(), "\nIf the index is computed from a random input, give that with --inputs.");
  }
}

int run_file(const Arguments& arguments) {
  const CheckOptions options = {compile_options(arguments, std::nullopt),
                                arguments.number("tolerance"), arguments.values("wrt")};
  const CompareOptions tolerance = read_tolerance(arguments);
  const Graph unbound = graph_to_run(arguments);
  check_flags(arguments, unbound, options.compile.device);
  const NamedArrays expected = read_expected(arguments, unbound);
  const BoundGraph bound = bind_inputs(unbound, arguments);
  const auto& [graph, inputs] = bound;
  const Arrays outputs = run_once(bound, options.compile, arguments.has("random-inputs"));
  const NamedArrays named = by_name(graph.outputs(), outputs);

  const auto is_taken = [&](const char* flag) { return is_standard_output(arguments.value(flag)); };
  const auto report =
      is_taken("output") || is_taken("trace") || is_taken("html") ? print_aside : print;
  if (arguments.has("output")) write_arrays(named, arguments.value("output"));
  report(absl::StrCat("Outputs on ", to_string(options.compile.device), ":\n",
                      arrays_as_table(graph.outputs(), outputs)));
  if (arguments.has("print")) report("\n" + arrays_in_full(named, arguments.values("print")));

  bool passed = true;
  const auto tell = [&](const CheckResult& verdict) {
    report("\n" + verdict.text);
    passed &= verdict.passed;
  };
  if (arguments.has("expect")) tell(compare_outputs(named, expected, tolerance));
  if (arguments.has("check-nan")) tell(value_or_throw(check_nan(graph, inputs, options)));
  if (arguments.has("check")) tell(value_or_throw(check_device_results(graph, inputs, options)));
  if (arguments.has("check-grads")) tell(value_or_throw(check_grads(graph, inputs, options)));
  std::vector<Overlay> overlays;
  if (arguments.has("check-rounding")) {
    const RoundingReport rounding = report_rounding(graph, inputs, options);
    tell(rounding.verdict);
    overlays.push_back({Overlay::Unit::relative_error, rounding.by_node});
  }
  if (wants_profile(arguments)) {
    const RunProfile profile = profile_run(graph, inputs, options.compile);
    report("\n" + profile_as_text(profile));
    if (arguments.has("trace")) write_report(arguments.value("trace"), profile_as_trace(profile));
    overlays.push_back({Overlay::Unit::microseconds, profile.by_node});
  }
  if (arguments.has("html")) {
    write_report(arguments.value("html"),
                 to_html(graph, input_name(arguments.operands[0]), overlays));
  }
  return passed ? kFine : kFound;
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

Exits with 1 if --expect or a check finds something.)",
      .flags = with_compile_flags(
          joined_flags(
              {input_flags(),
               {{"output",
                 "FILE",
                 "A .safetensors, .npz or .npy file. Standard output gets safetensors.",
                 {},
                 'o'},
                {"print",
                 "NAME...",
                 "Shows the elements of these outputs, or trees of them.",
                 {},
                 '\0',
                 true},
                {"tap",
                 "PLACE...",
                 "Makes outputs of these values, and of those that leave these scopes or source "
                 "lines. With --passes grad, of their gradients too.",
                 {},
                 '\0',
                 true}},
               pass_flags(),
               {{"expect",
                 "FILE...",
                 "Compares the outputs with the arrays of their names.",
                 {},
                 '\0',
                 true}},
               tolerance_flags(),
               {{"check", "", "Names the first node that departs from the reference."},
                {"check-nan", "", "Names the first node that makes a NaN or an infinity."},
                {"check-grads", "",
                 "Holds the derivatives to finite differences, and names a wrong rule."},
                {"wrt",
                 "NAME...",
                 "For --check-grads. By default all float inputs that are not frozen.",
                 {},
                 '\0',
                 true},
                {"check-rounding", "",
                 "Ranks the nodes by the error that their rounding causes in the outputs."},
                {"tolerance", "X",
                 "For the checks, and relative. By default 1e-5 for --check-grads, and otherwise "
                 "by the type: "
                 "1.5e-5 for f32, 3.9e-3 for f16 and 3.1e-2 for bf16."},
                {"profile", "", "Gives the time of each step, scope and source line."},
                {"trace", "FILE", "Profiles, and writes a trace for ui.perfetto.dev."},
                {"html", "FILE",
                 "Draws the graph, with what --profile and --check-rounding find."}}}),
          kDeviceToRunOn),
      .examples = {"plait run model.pb --inputs inputs.npz -o outputs.safetensors",
                   "plait run model.pb --inputs x=batch.npy --random-inputs --check --check-nan",
                   "plait run model.pb --random-inputs --tap w --passes grad --print tap",
                   "plait run model.pb --random-inputs --profile --trace trace.json"},
      .run = run_file};
}

}  // namespace plait::internal::cli
