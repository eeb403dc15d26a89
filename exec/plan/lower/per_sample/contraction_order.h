// The cheapest order in which to multiply a network's factors.
#pragma once

#include <optional>

#include "plait/exec/plan/lower/per_sample/network.h"
#include "plait/exec/plan/target.h"
#include "plait/trace/replayer.h"

namespace plait::internal {

// Of one element to or from memory, in multiply-adds of a matmul.
inline double move_cost(DType dtype, const Target& target) {
  return target.is_gpu() && is_half(dtype) ? 200 : 32;
}

// In multiply-adds. Nothing if the network has too many factors, or needs an embedding's whole
// table.
std::optional<double> contraction_cost(const GraphData& graph, const Network& network,
                                       const Target& target);

// Records it, in f32 or wider. It must have a cost.
Tensor record_network(const GraphData& graph, const Network& network, const Replayer& values,
                      const Target& target);

}  // namespace plait::internal
