// From an ONNX model to a graph. docs/onnx.md is the manual.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"
#include "plait/graph/graph.h"

namespace plait::internal::onnx {

// The tree of inputs that parameters become.
inline constexpr const char* kParameterTree = "params";

struct ImportOptions {
  // The model's file. Without one, external data is refused.
  std::string path = {};
  // Symbolic sizes by name. One without a name is called "input:axis".
  std::map<std::string, int64_t> sizes = {};
  // Inputs to fix, which the graph then does not have.
  std::map<std::string, Array> constants = {};
  // Turns float initialisers into inputs.
  bool parameters = false;
};

struct ImportedModel {
  Graph graph;
  std::map<std::string, Array> parameters;  // by the names of their inputs
  std::vector<std::string> files;           // that the model was read from
  std::string warning;                      // if the parameters are not those that were trained
};

// The status is kUnimplemented for what Plait lacks, kFailedPrecondition where a size or an input
// has to be fixed, and kResourceExhausted for a model beyond the limits.
absl::StatusOr<ImportedModel> import_model(std::string_view bytes, const ImportOptions& options);

// For a model that needs no options.
absl::StatusOr<Graph> import_graph(std::string_view bytes);

}  // namespace plait::internal::onnx
