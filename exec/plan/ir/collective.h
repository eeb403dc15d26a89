// What a plan asks of the other ranks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plait/graph/core/shape.h"
#include "plait/graph/core/type.h"

namespace plait::internal {

// One step starts a collective and a later one waits for it, so the steps between overlap with it.
// Both have the same arguments: a source and a target for each tensor, all row-major.
struct Collective {
  enum class Kind : uint8_t {
    all_reduce,
    all_gather,      // along the first axis
    reduce_scatter,  // likewise
    // One step, which fails unless all ranks have the same: a bool that decides which collectives
    // run, as its argument, or else a hash of the plan's collectives, as its only `elements`.
    agreement,
  };

  Kind kind = Kind::all_reduce;
  DType dtype = f32;  // for a sum: f32, f64, i32, u32 or i64
  Ints elements;      // of each source
  bool waits = false;
  size_t slot = 0;  // its number in the plan
};

}  // namespace plait::internal
