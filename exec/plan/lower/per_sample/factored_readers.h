// Finds the sums and matmuls that make something small of per-sample gradients: projections, inner
// products with a direction or with each other, and sums of their squares over the batch.
#pragma once

#include <vector>

#include "plait/exec/plan/lower/per_sample/network.h"
#include "plait/exec/plan/target.h"
#include "plait/trace/replayer.h"

namespace plait::internal {

// The concatenation along `axis` of the pieces, each of which is a sum. Without an axis it is one.
struct FactoredValue {
  std::vector<std::vector<Network>> pieces;
  int64_t axis = -1;
};

struct FactoredReader {
  NodeId node = kNoNode;
  FactoredValue result;

  std::vector<const Node*> sources() const;
  ValueIds factors() const;
  // Whether it adds up one of the gradients over the batch.
  bool sums_examples() const;
};

// Those that are cheaper from the factors, given that all readers of their gradients are factored.
std::vector<FactoredReader> find_factored_readers(const GraphData& graph, const Target& target);

// In f32 or wider.
Tensor record_reader(const GraphData& graph, const FactoredReader& reader, const Replayer& values,
                     const Target& target);

}  // namespace plait::internal
