// Indices over a tile of a kernel's rows and columns. Where the tile lines up with an index's
// digits, the index is a number for the tile plus a table for its lanes that all tiles share.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "plait/exec/plan/ir/index.h"
#include "plait/exec/plan/ir/kernel.h"

namespace plait::internal {

// A number for kRowVariable and one for kColumnVariable.
using RowAndColumn = std::array<int64_t, 2>;

struct Tiling {
  RowAndColumn extent;  // of the kernel
  RowAndColumn pitch;   // tiles start at multiples of this
  int fastest;          // the variable that changes from one lane to the next
};

// Depends on the kernel alone, so that sums have the same order with any number of threads.
Tiling choose_tiling(const Kernel& kernel);

struct TileShape {
  RowAndColumn size = {1, 1};  // less than the pitch at the kernel's edge
  int fastest = kRowVariable;

  int64_t lanes() const { return size[0] * size[1]; }
  // A tile is `lines()` runs of `line_length()` lanes.
  int64_t lines() const { return size[1 - fastest]; }
  int64_t line_length() const { return size[fastest]; }
};

// The index at lane i of the tile at `start` is base(start) + offsets[i].
struct TileIndex {
  std::vector<Term> base_terms;
  std::vector<int64_t> offsets;
  int64_t least_offset = 0;
  int64_t greatest_offset = 0;
  // The offsets are runs of this length, in which each is `step` more than the one before.
  int64_t run = 1;
  int64_t step = 0;

  int64_t base(const RowAndColumn& start) const;
};

struct SeparatedIndex {
  TileIndex regular;
  std::vector<Term> irregular;  // to be computed and added lane by lane
};

SeparatedIndex separate(const Index& index, const Tiling& tiling, const TileShape& shape);

}  // namespace plait::internal
