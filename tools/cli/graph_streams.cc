#include "plait/tools/cli/graph_streams.h"

#include <filesystem>
#include <map>

#include "plait/graph/fail.h"
#include "plait/tools/cli/streams.h"

namespace plait::internal::cli {

GraphInput read_graph_input(const std::string& path) {
  GraphInput input{.weights = WeightsReader(path)};
  input.graph = read_graph(read_input(path, check_graph_start), input_name(path), input.weights);
  return input;
}

std::string output_format(const Arguments& arguments) {
  if (arguments.has("format")) return arguments.value("format");
  const std::string path = arguments.value("output", kStandardStream);
  const std::map<std::string, std::string> by_extension = {
      {".txt", "text"}, {".json", "json"}, {".pbtxt", "pbtxt"}, {".dot", "dot"},
      {".gv", "dot"},   {".html", "html"}, {".htm", "html"},    {".mlir", "stablehlo"}};
  const auto known = by_extension.find(std::filesystem::path(path).extension());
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

void write_graph_output(const Graph& graph, const std::string& path, Form form,
                        const TextOptions& text, const WeightsReader* source) {
  check_output(path, form == Form::binary);
  if (!is_stream(path)) {
    save_graph(graph, path, form, {}, text);
  } else if (source == nullptr) {
    write_output(path, {write_graph(graph, form, nullptr, text)});
  } else {
    WeightsWriter references(*source);
    write_output(path, {write_graph(graph, form, &references, text)});
  }
}

}  // namespace plait::internal::cli
