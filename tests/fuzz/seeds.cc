#include "plait/tests/fuzz/seeds.h"

#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "plait/exec/pipeline/pipeline.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/ir.h"

namespace plait::internal::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestSeed = 16384;

Graph alone(Node node, const GraphData& source) {
  GraphData graph;
  for (ValueId& operand : node.operands) {
    operand = graph.add_input(absl::StrCat("x", graph.inputs.size()), source.types[operand]);
  }
  node.provenance = {};
  graph.outputs.push_back({"y", graph.add_node(std::move(node)).results[0]});
  return Graph(std::move(graph));
}

}  // namespace

std::vector<std::string> small_files(const std::vector<std::string>& folders,
                                     const std::string& extension) {
  std::set<fs::path> paths;
  for (const std::string& folder : folders) {
    for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
      if (path.extension() == extension && fs::file_size(path) <= kLargestSeed) paths.insert(path);
    }
  }
  std::vector<std::string> files;
  for (const fs::path& path : paths) files.push_back(read_file(path));
  return files;
}

std::vector<std::string> graph_seeds(Form form) {
  std::vector<std::string> seeds;
  for (const char* extension : {".pb", ".txt", ".json", ".pbtxt"}) {
    if (form_of_path(extension) == form) seeds = small_files({"tests/formats"}, extension);
  }
  const Graph every_op = load_graph("tests/formats/version1/every_op.pb");
  std::set<Op> seen;
  for (const Node& node : every_op.data().nodes) {
    if (!seen.insert(node.op).second) continue;
    seeds.push_back(write_graph(alone(node, every_op.data()), form, nullptr));
    // Version 1 is read without its checksum, which would turn every mutant away.
    if (form == Form::binary) seeds.back()[1] = 1;
  }
  return seeds;
}

std::vector<std::string> pipeline_seeds() {
  const std::string help = Pipeline::help();
  std::vector<std::string> passes;
  for (absl::string_view line : absl::StrSplit(help.substr(help.find("their options:")), '\n')) {
    if (absl::ConsumePrefix(&line, "    ")) {
      absl::StrAppend(&passes.back(), line.substr(0, line.find("  ")), ", ");
    } else if (absl::ConsumePrefix(&line, "  ")) {
      passes.push_back(absl::StrCat(line.substr(0, line.find(':')), "("));
    }
  }
  for (std::string& pass : passes) {
    pass += ") | \"simplify\" # a comment";
    throw_if_error(Pipeline::parse(pass).status());
  }
  return passes;
}

}  // namespace plait::internal::fuzz
