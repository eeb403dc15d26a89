// Which sizes are worth a plan of their own.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include "plait/graph/core/dim.h"
#include "plait/graph/ir.h"

namespace plait::internal {

struct PlanKey {
  DimValues sizes;
  bool is_padded = false;  // It then serves all smaller sizes too.

  auto operator<=>(const PlanKey&) const = default;
};

// A call runs in the smallest plan that has room. A tighter one is compiled once it would have
// saved what compiling costs, as in the ski rental problem. Both are estimated from the graph, not
// timed, so the same calls lead to the same plans.
class PlanChoice {
 public:
  explicit PlanChoice(const GraphData& graph);

  // One of `plans`, or a new one. All sizes are positive.
  PlanKey choose(const DimValues& sizes, const std::vector<PlanKey>& plans);

 private:
  // In bytes that a run writes.
  double cost(const PlanKey& plan) const;
  // Padded, with each size rounded up to that many leading binary digits.
  PlanKey bucket(DimValues sizes, int digits) const;

  std::map<std::string, DimBounds> bounds_;
  std::map<int64_t, double> bytes_;  // for each element, by the number of elements
  double compile_cost_;
  DimValues largest_seen_;
  std::map<PlanKey, double> savings_;
};

}  // namespace plait::internal
