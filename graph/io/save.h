// Graphs in files and in bytes. docs/formats.md describes the formats.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait {

struct SaveOptions {
  // A larger constant goes to a safetensors file beside the graph.
  int64_t inline_limit_bytes = int64_t{64} * 1024;
};

// Writes the binary form, unless `path` ends in ".txt", ".json" or ".pbtxt". A save that fails or
// is killed leaves the graph that was there, and its weights, whole.
absl::Status save(const Graph& graph, const std::string& path, const SaveOptions& options = {});

// Reads any form, whatever the file is called, and verifies it. Constants in a weights file
// are not read until they are used.
absl::StatusOr<Graph> load(const std::string& path);

// The binary form with every constant inside, which must come to less than 2 GiB.
absl::StatusOr<std::string> serialize(const Graph& graph);
absl::StatusOr<Graph> deserialize(std::string_view bytes);

}  // namespace plait
