// What the benchmark times. workloads.py has the same programs for the peers.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plait/graph/graph.h"

namespace plait::benchmark {

struct Variant {
  bool small = false;    // a batch of 2, and one block of GPT-2
  bool autocast = true;  // or else all in f32
};

// Its outputs are f32 gradients.
struct Workload {
  std::string name;
  absl::StatusOr<Graph> (*capture)(Variant variant);
};

std::vector<Workload> workloads();

// Throws if there is none.
Workload find_workload(const std::string& name);

}  // namespace plait::benchmark
