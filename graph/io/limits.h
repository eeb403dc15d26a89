// The limits on files, which docs/formats.md states. Writers keep to them too, so that a save never
// replaces a graph with one that cannot be loaded. graph/core/shape.h has the limits on tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "plait/graph/ir.h"

namespace plait::internal {

inline constexpr int64_t kMaxNodes = 10'000'000;  // with those of subgraphs
inline constexpr int64_t kMaxOperands = 1'000'000;
inline constexpr size_t kMaxBinaryBytes = (size_t{1} << 31) - 2;  // protobuf's own
inline constexpr size_t kMaxTextBytes = size_t{4} << 30;

// All of these fail with kResourceExhausted.
void check_node_count(int64_t nodes);
void check_operand_counts(size_t operands, size_t results);
// The binary form stores a source file's or a scope's name once, and each node gets a copy.
void check_provenance_bytes(int64_t bytes, int64_t nodes);
// The three above, and the depth of subgraphs. `graph` need not be verified.
void check_file_limits(const GraphData& graph);
// Linux grants more memory than it has, and kills the process that goes on to fill it.
bool fits_memory(uint64_t bytes);
void check_arrays_fit_memory(uint64_t bytes);

// An error message may quote a file, at any length. This leaves out the middle of a long one.
std::string abridged(std::string_view message);

}  // namespace plait::internal
