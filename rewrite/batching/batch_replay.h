// Replaying a graph of one example for a whole batch: the sweep behind vmap.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/graph/ir.h"
#include "plait/trace/lists.h"
#include "plait/trace/trace.h"

namespace plait::internal {

inline constexpr const char* kVmap = "vmap";

// A tensor that differs between examples has them on axis 0.
struct Batch {
  Tensors tensors;
  Flags is_mapped;
  int64_t size = 0;
  // Under a mapped predicate, by example: false for one that only stands in.
  std::optional<Tensor> is_real = std::nullopt;

  // The tensors, of which the flagged ones are repeated for each example unless they are mapped.
  Tensors mapped_at(const Flags& flags) const;
  Tensors all_mapped() const { return mapped_at(Flags(tensors.size(), true)); }
};

// The outputs of `graph`. Those are mapped that `reached_outputs` finds for Flow::values.
Batch replay_for_batch(const GraphData& graph, const Batch& inputs);

// The same as a scan over chunks of the batch, and once more for the examples that are left.
Batch replay_in_chunks(const GraphData& graph, const Batch& inputs, int64_t chunk_size);

}  // namespace plait::internal
