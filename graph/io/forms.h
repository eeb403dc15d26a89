// The writers and readers of the forms of a graph, and what they agree on. All of them throw.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "plait/graph/core/fail.h"
#include "plait/graph/io/text.h"
#include "plait/graph/io/weights.h"
#include "plait/graph/ir.h"

namespace plait::internal {

inline constexpr int64_t kFormatVersion = 2;
// In protobuf a subgraph is three messages deeper. The slack lets a reader name the limit.
inline constexpr int kMaxMessageDepth = 3 * (kMaxGraphDepth + 8);

inline void check_format_version(int64_t version) {
  if (version > kFormatVersion) {
    fail_with(absl::StatusCode::kUnimplemented, "the graph has format version ", version,
              ", and this Plait reads up to version ", kFormatVersion, ". Upgrade Plait.");
  }
  if (version < 1) fail("there is no format version ", version, ".");
}

inline void check_graph_depth(int depth) {
  if (depth > kMaxGraphDepth) fail("subgraphs nest more than ", kMaxGraphDepth, " deep.");
}

// The binary form starts with the tag of its version, a backspace, which no text does.
inline bool is_binary_form(std::string_view bytes) { return bytes.starts_with('\x08'); }

// Version 1 of the binary form is the graph's message alone, with no weights and no checksum.
bool is_bare_message(std::string_view start);

[[noreturn]] inline void fail_damaged_graph() { fail("the graph is truncated or damaged."); }

// The graph must outlive the result.
FileContent write_binary_form(const GraphData& graph);
// Without `weights`, every constant is written inline. A message ends after its field `graph`.
std::string write_message(const GraphData& graph, WeightsWriter* weights);
std::string write_text_form(const GraphData& graph, const TextOptions& options,
                            WeightsWriter* weights);
std::string write_json_form(const GraphData& graph, WeightsWriter* weights);
std::string write_pbtxt_form(const GraphData& graph, WeightsWriter* weights);

// These need only the start of a file. They fail if it is of a newer version, or is no graph.
void check_binary_version(std::string_view start);
void check_text_start(std::string_view start);

// These verify what they read.
Graph read_binary_form(const ByteSource& file, WeightsReader& weights);
Graph read_message(std::string_view bytes, WeightsReader& weights);
Graph read_text_form(std::string_view text, WeightsReader& weights);
Graph read_json_form(std::string_view text, WeightsReader& weights);
Graph read_pbtxt_form(std::string_view text, WeightsReader& weights);

// The safetensors file inside, which is empty if there are no large constants.
ByteSource weights_in_binary_form(const ByteSource& file);

// The op of this name. Fails, with the nearest one, if there is none.
Op op_named(std::string_view name);

// The attributes `dtype` and `shape` as `type` implies them, if `op` has them. Text omits them.
Attributes implied_attributes(Op op, const TensorType& type);

}  // namespace plait::internal
