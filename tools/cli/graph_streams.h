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
GraphInput read_graph_input(const std::string& path, Reading reading = Reading::now);

// `--format`, or else what the name of `--output` implies: one of the formats of `dump`.
std::string output_format(const Arguments& arguments);
Form form_named(const std::string& format);

// --output and --format, for a command that makes a graph.
std::vector<Flag> graph_output_flags();

// Fails on what would keep write_graph_output from working.
void check_graph_output(const std::string& path, Form form);

struct GraphOutputOptions {
  SaveOptions save = {};
  TextOptions text = {};
  // A text for a stream may refer to these weights instead of holding them.
  const WeightsReader* source = nullptr;
};

// A file is written as by `save`.
void write_graph_output(const Graph& graph, const std::string& path, Form form,
                        const GraphOutputOptions& options = {});

}  // namespace plait::internal::cli
