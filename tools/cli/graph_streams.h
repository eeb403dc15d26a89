// Graphs as the commands read and write them.
#pragma once

#include <string>

#include "plait/graph/graph.h"
#include "plait/graph/io/graph_files.h"
#include "plait/tools/cli/command.h"

namespace plait::internal::cli {

struct GraphInput {
  Graph graph;
  WeightsReader weights;
};

// The weights of a graph on standard input are looked for in the working folder.
GraphInput read_graph_input(const std::string& path);

// `--format`, or else what the name of `--output` implies: one of the formats of `dump`.
std::string output_format(const Arguments& arguments);
Form form_named(const std::string& format);

// A file gets a weights file of its own, as from `save`. A stream refers to the weights file of
// `source` if there is one, and otherwise holds every constant.
void write_graph_output(const Graph& graph, const std::string& path, Form form,
                        const TextOptions& text = {}, const WeightsReader* source = nullptr);

}  // namespace plait::internal::cli
