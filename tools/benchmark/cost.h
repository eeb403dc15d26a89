// The work that a graph cannot avoid, from which compare.py takes the hardware's floor.
#pragma once

#include <cstdint>

#include "plait/graph/graph.h"

namespace plait::benchmark {

struct Cost {
  // Of matrix products, convolutions and attention, with two for each multiply-add.
  int64_t half_flops = 0;
  int64_t float_flops = 0;
  int64_t bytes = 0;  // of the inputs and the outputs
};

// Dead and repeated nodes do not count, and neither do those in subgraphs.
Cost cost_of(const Graph& graph);

}  // namespace plait::benchmark
