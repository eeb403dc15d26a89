// The writers and readers of the two forms, and what they agree on. All of them throw.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "plait/graph/fail.h"
#include "plait/graph/io/text.h"
#include "plait/graph/io/weights.h"
#include "plait/graph/ir.h"

namespace plait::internal {

inline constexpr int64_t kFormatVersion = 1;
// Subgraphs are walked by recursion, so a file must not decide how deep that goes.
inline constexpr int kMaxGraphDepth = 64;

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

// Without `weights`, every constant is written inline.
std::string write_binary_form(const GraphData& graph, WeightsWriter* weights);
std::string write_text_form(const GraphData& graph, const TextOptions& options,
                            WeightsWriter* weights);

// These verify what they read.
Graph read_binary_form(std::string_view bytes, WeightsReader& weights);
Graph read_text_form(std::string_view text, WeightsReader& weights);

// The attributes `dtype` and `shape` as `type` implies them, if `op` has them. Text omits them.
Attributes implied_attributes(Op op, const TensorType& type);

}  // namespace plait::internal
