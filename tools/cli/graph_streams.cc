#include "plait/tools/cli/graph_streams.h"

#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/file_kinds.h"
#include "plait/graph/io/forms.h"
#include "plait/graph/io/limits.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {

GraphInput read_graph_input(const std::string& path, Reading reading) {
  GraphInput input{.weights = WeightsReader(path, reading)};
  input.graph = read_graph(open_input(path, check_graph_start), input_name(path), input.weights);
  return input;
}

std::string output_format(const Arguments& arguments) {
  if (arguments.has("format")) return arguments.value("format");
  const std::string path = arguments.value("output", kStandardStream);
  const std::map<std::string, std::string> by_extension = {
      {".txt", "text"},        {".json", "json"},     {".pbtxt", "pbtxt"}, {".txtpb", "pbtxt"},
      {".textproto", "pbtxt"}, {".dot", "dot"},       {".gv", "dot"},      {".html", "html"},
      {".htm", "html"},        {".mlir", "stablehlo"}};
  const auto known =
      by_extension.find(absl::AsciiStrToLower(std::filesystem::path(path).extension().string()));
  if (known != by_extension.end()) return known->second;
  for (const char* picture : {".svg", ".png", ".pdf"}) {
    if (!path.ends_with(picture)) continue;
    fail("plait draws no ", picture,
         " itself. Use Graphviz: plait dump GRAPH --format dot | dot -T", picture + 1, " -o ",
         path);
  }
  return is_stream(path) ? "text" : "binary";
}

Form form_named(const std::string& format) {
  if (format == "dot" || format == "html") {
    fail("a drawing is not a graph that plait can read again. Use 'plait dump' for ", format, ".");
  }
  if (format == "stablehlo") fail("plait cannot read StableHLO again. Use 'plait dump' for it.");
  return format == "text" ? Form::text : form_of_path("." + format);
}

std::vector<Flag> graph_output_flags() {
  return {
      {"output", "FILE", "Where to write, instead of standard output. It may be GRAPH.", {}, 'o'},
      {.name = "format",
       .help = "By default text, or with -o what the file's name ends in.",
       .choices = {"text", "json", "pbtxt", "binary"}}};
}

void check_graph_output(const std::string& path, Form form) {
  check_output(path, form == Form::binary);
  if (!is_stream(path)) check_path_suits_graph(path);
}

void write_graph_output(const Graph& graph, const std::string& path, Form form,
                        const GraphOutputOptions& options) {
  check_graph_output(path, form);
  if (!is_stream(path)) return save_graph(graph, path, form, options.save, options.text);
  if (form == Form::binary) {
    check_file_limits(graph.data());
    return write_output(path, write_binary_form(graph.data()).pieces());
  }
  // A text that is kept must outlive the next save of the graph that it was printed from.
  const bool is_kept = is_standard_output(path) && output_is_file();
  if (options.source == nullptr || (is_kept && options.source->are_in_a_graph())) {
    return write_output(path, {write_graph(graph, form, nullptr, options.text)});
  }
  WeightsWriter references(*options.source);
  write_output(path, {write_graph(graph, form, &references, options.text)});
}

}  // namespace plait::internal::cli
