// How the ranks hold a value of the whole batch's graph, and the collectives that change that.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "plait/graph/ir.h"
#include "plait/trace/trace.h"

namespace plait::internal {

inline constexpr const char* kDataParallel = "data_parallel";

// `axis` is read as [outer, ranks, rest], and a rank holds one position in the middle. A reshape
// that merges the batch into an earlier axis makes `outer` more than 1.
struct Cut {
  int64_t axis = 0;
  int64_t outer = 1;

  Cut moved_to(int64_t other) const { return {other, outer}; }
  auto operator<=>(const Cut&) const = default;
};

struct Placement {
  enum class Kind : uint8_t {
    whole,    // the same on all ranks, and it counts once
    sharded,  // each rank has its part
    partial,  // each rank has a term of it
  };

  Kind kind = Kind::whole;
  Cut cut = {};  // if sharded

  static Placement sharded(Cut cut) { return {Kind::sharded, cut}; }
  static Placement partial() { return {Kind::partial}; }

  bool is_whole() const { return kind == Kind::whole; }
  bool is_sharded() const { return kind == Kind::sharded; }
  bool is_partial() const { return kind == Kind::partial; }
  bool operator==(const Placement&) const = default;
};

// What one rank has of a value.
struct Placed {
  Tensor tensor;
  Placement placement = {};
  bool is_constant = false;  // whole, and no input reaches it
  bool is_zero = false;      // constant too

  // Zeros are their own terms.
  bool has_terms() const { return placement.is_partial() || is_zero; }
};

using PlacedValues = std::vector<Placed>;

// How a subgraph places its outputs, by how its inputs are placed. Without this record, the time
// for nested branches would double with each level.
using Rehearsals = std::map<std::pair<const GraphData*, Ints>, PlacedValues>;

struct Ranks {
  int64_t count = 1;
  bool allow_gather = true;
  std::shared_ptr<Rehearsals> rehearsals = std::make_shared<Rehearsals>();
};

Shape local_shape(Shape whole, Cut cut, const Ranks& ranks);

// Records what it takes. Only a value that has terms can become partial.
Placed placed_as(const Placed& value, const Placement& wanted, const Ranks& ranks);
// Whole if it was partial, and else as it is.
Placed settled(const Placed& value, const Ranks& ranks);
// A whole value as an operand of work that differs between the ranks.
Tensor own_copy_of(const Placed& whole, const Ranks& ranks);
// All ranks' `x` along a new first axis, as a whole value.
Tensor stacked_over_ranks(const Tensor& x, const Ranks& ranks);

Tensors tensors_of(const PlacedValues& values);

// The first op in `graph` or its subgraphs that joins ranks, or null.
const Node* find_collective(const GraphData& graph);
const Node* find_collective(const Node& node);

}  // namespace plait::internal
