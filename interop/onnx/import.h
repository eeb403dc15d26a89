// From an ONNX model to a graph. docs/onnx.md is the manual.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/core/array.h"
#include "plait/graph/core/dim.h"
#include "plait/graph/graph.h"

namespace plait::internal::onnx {

// The tree of inputs that parameters become.
inline constexpr const char* kParameterTree = "params";

struct ImportOptions {
  // The model's file. Without one, external data is refused.
  std::string path = {};
  // A symbolic size stays a named size, unless it gets a value or an expression in other names.
  // The keys are the model's names or the graph's. A size without a name is called "input:axis".
  DimValues sizes = {};
  std::map<std::string, DimBounds> bounds = {};
  std::map<std::string, std::string> equal = {};
  // Inputs to fix, which the graph then does not have.
  std::map<std::string, Array> constants = {};
  // Turns float initialisers into inputs.
  bool parameters = false;
};

struct ImportedModel {
  Graph graph;
  std::map<std::string, Array> parameters;  // by the names of their inputs
  std::vector<std::string> files;           // that the model was read from
  // Of bounds that were narrowed, and of parameters that are not those that were trained.
  std::vector<std::string> warnings;
};

// The status is kUnimplemented for what Plait lacks, kFailedPrecondition where a size or an input
// needs an option, and kResourceExhausted for a model beyond the limits.
absl::StatusOr<ImportedModel> import_model(std::string_view bytes, const ImportOptions& options);

// For a model that needs no options.
absl::StatusOr<Graph> import_graph(std::string_view bytes);

}  // namespace plait::internal::onnx
