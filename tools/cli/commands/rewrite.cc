#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "plait/exec/pipeline/pipeline.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file.h"
#include "plait/tools/cli/command.h"
#include "plait/tools/cli/graph_streams.h"
#include "plait/tools/cli/pass_flags.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {
namespace {

// The names sort in the order of the stages.
void keep_stage(const std::string& folder, size_t stage, const std::string& name,
                const Graph& graph) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail_to("make the folder", folder, error.value());
  save_graph(graph, absl::StrFormat("%s/%02d-%s.txt", folder, stage, name), Form::text,
             {.inline_limit_bytes = kLargeConstantBytes});
}

int rewrite_file(const Arguments& arguments) {
  if (!arguments.has("passes")) {
    fail(
        "rewrite needs --passes, such as --passes 'grad | simplify'.\n"
        "'plait rewrite --help' lists them.");
  }
  const Pipeline pipeline = read_pipeline(arguments);
  const std::string output = arguments.value("output", kStandardStream);
  const Form form = form_named(output_format(arguments));
  check_graph_output(output, form);

  const Graph graph = read_graph_input(arguments.operands[0]).graph;
  const std::string folder = arguments.value("dump-each");
  Pipeline::Observer observer;
  if (!folder.empty()) {
    keep_stage(folder, 0, "input", graph);
    observer = [&](size_t position, const Pass& pass, const Graph& result) {
      return guarded([&] { keep_stage(folder, position + 1, pass.name(), result); });
    };
  }
  write_graph_output(apply_and_report(pipeline, graph, observer), output, form);
  return kFine;
}

}  // namespace

Command rewrite_command() {
  return {
      .name = "rewrite",
      .operands = {"GRAPH"},
      .summary = "Applies passes such as autocast, grad and vmap, left to right.",
      .details = std::string(absl::StripTrailingAsciiWhitespace(Pipeline::help())),
      .flags = joined_flags(
          {pass_flags(),
           graph_output_flags(),
           {{"dump-each", "FOLDER",
             "Keeps every stage there as text: 00-input.txt, 01-autocast.txt and so on."}}}),
      .examples = {"plait rewrite model.pb --passes 'autocast(dtype=f16) | grad(wrt=[x, w])' -o "
                   "grad.pb",
                   "plait rewrite model.pb --passes 'grad | vmap(size=4, axes={x: 0})' --dump-each "
                   "stages"},
      .run = rewrite_file};
}

}  // namespace plait::internal::cli
