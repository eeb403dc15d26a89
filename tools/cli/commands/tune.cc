#include "plait/debug/tune.h"

#include "absl/strings/numbers.h"
#include "plait/exec/pipeline/pipeline.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/tools/cli/bind_inputs.h"
#include "plait/tools/cli/compile_flags.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

constexpr int kRandomSamples = 4;
constexpr int kCurvePoints = 8;

// Each is bound as by `run`, with its own file or its own seed.
std::vector<BoundGraph> bind_samples(const Graph& graph, const Arguments& arguments) {
  const std::vector<std::string> files = arguments.values("samples");
  const bool is_random = arguments.has("random-inputs");
  const size_t count = !files.empty() ? files.size() : is_random ? kRandomSamples : 1;
  std::vector<BoundGraph> samples;
  for (size_t i = 0; i < count; ++i) {
    Arguments own = arguments;
    if (!files.empty()) own.flags["inputs"].push_back(files[i]);
    if (uint64_t seed = 0; is_random && absl::SimpleAtoi(arguments.value("seed", "0"), &seed)) {
      own.flags["seed"] = {absl::StrCat(seed + i)};
    }
    std::vector<Array>& inputs = samples.emplace_back(bind_inputs(graph, own)).inputs;
    for (size_t input = 0; i > 0 && input < inputs.size(); ++input) {
      const Array& first = samples[0].inputs[input];
      if (same_bits(inputs[input], first)) inputs[input] = first;  // The weights are held once.
    }
  }
  return samples;
}

int tune_file(const Arguments& arguments) {
  if (!arguments.has("tolerance")) fail("tune needs a --tolerance, such as 0.01.");
  TuneOptions options = {.dtype = arguments.value("dtype") == "f16" ? f16 : bf16,
                         .tolerance = arguments.number("tolerance").value(),
                         .then = arguments.value("then"),
                         .outputs = arguments.values("outputs"),
                         .allow_f16 = !arguments.has("no-f16"),
                         .curve_points = arguments.has("curve") ? kCurvePoints : 0,
                         .compile = compile_options(arguments, std::nullopt)};
  options.headroom = arguments.number("headroom").value_or(options.headroom);
  const std::string output = arguments.value("output", kStandardStream);
  check_report_output(output);
  const std::vector<BoundGraph> bound =
      bind_samples(read_graph_input(arguments.operands[0]).graph, arguments);
  std::vector<std::vector<Array>> samples;
  for (const BoundGraph& sample : bound) samples.push_back(sample.inputs);
  const TuneResult result = value_or_throw(tune(bound[0].graph, samples, options));
  (is_standard_output(output) ? print_aside : print)(result.text);
  write_report(output, to_text(result.chosen.autocast));
  return kFine;
}

}  // namespace

Command tune_command() {
  return {
      .name = "tune",
      .operands = {"GRAPH"},
      .summary = "Finds a fast autocast policy that keeps the error within a tolerance.",
      .details =
          R"(It ranks the nodes by the error that lowering them causes, and raises those that gain most for their
cost. The error is relative, in norm, against the graph without autocast, and all outputs of one tree
count as one vector. The result is a policy file: use it as --passes @FILE.)",
      .flags = with_compile_flags(
          joined_flags(
              {{{"tolerance", "X", "The error that is allowed. Required."},
                {"then", "PIPELINE", "The passes that follow autocast, such as grad."},
                {"outputs",
                 "NAME...",
                 "The outputs or trees to judge. By default all floats.",
                 {},
                 '\0',
                 true},
                {.name = "dtype",
                 .help = "The half type. By default bf16.",
                 .choices = {"bf16", "f16"}},
                {"no-f16", "", "Raises nodes from bf16 only to f32, never to f16."},
                {"headroom", "X",
                 "Holds the samples to the tolerance divided by this. By default 2."},
                {"curve", "", "Also measures policies all the way from plain autocast to f32."},
                {"output", "FILE", "Where the policy goes, instead of standard output.", {}, 'o'},
                {"samples",
                 "[NAME=]FILE...",
                 "Each, with all of --inputs, is one sample. Without them, --random-inputs makes "
                 "four.",
                 {},
                 '\0',
                 true}},
               input_flags()}),
          kDeviceToRunOn),
      .examples =
          {"plait tune model.pb --random-inputs --then grad --tolerance 0.01 -o policy.txt"},
      .run = tune_file};
}

}  // namespace plait::internal::cli
