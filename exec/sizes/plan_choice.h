// Which sizes are worth a plan of their own.
#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "plait/graph/core/dim.h"
#include "plait/graph/ir.h"

namespace plait::internal {

struct PlanKey {
  DimValues sizes;
  bool is_padded = false;  // It then serves all smaller sizes too.

  auto operator<=>(const PlanKey&) const = default;
};

// It goes by the latest calls, and takes a plan's time to grow with its inputs.
class PlanChoice {
 public:
  explicit PlanChoice(const GraphData& graph);

  // The plan for a call: the smallest of `plans` with room, or a new one.
  PlanKey choose(const DimValues& sizes, const std::vector<PlanKey>& plans);
  // The padded plan that would have spared the latest calls the most, if that is worth compiling.
  std::optional<PlanKey> propose(const std::vector<PlanKey>& plans);
  // For the upper bounds, if the calls so far have come near them.
  std::optional<PlanKey> foresee() const;
  // Padded, with each size rounded up to that many leading binary digits.
  PlanKey bucket(DimValues sizes, int digits) const;

  static constexpr size_t kRememberedCalls = 1024;

 private:
  // In elements of the inputs.
  double work(const DimValues& sizes) const;
  void remember(const DimValues& sizes);
  std::map<DimValues, double> expected_calls() const;

  std::map<std::string, DimBounds> bounds_;
  std::vector<Dim> input_elements_;
  std::map<int64_t, double> bytes_;  // of the graph's values, by their number of elements
  DimValues largest_seen_;
  std::deque<DimValues> calls_;
  std::map<DimValues, size_t> counts_;  // in `calls_`
  std::map<DimValues, double> plan_work_;
  size_t calls_to_wait_ = 0;  // before `propose` looks again
  size_t patience_ = 1;
};

}  // namespace plait::internal
