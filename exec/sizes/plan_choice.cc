#include "plait/exec/sizes/plan_choice.h"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>

#include "plait/graph/core/shape.h"
#include "plait/graph/named_sizes.h"

namespace plait::internal {
namespace {

// A node takes about half a millisecond to compile. A GPU writes 3 GB of a graph's values in that
// time, as fusion spares it most of them.
constexpr double kCompileCostOfNode = 3e9;
constexpr double kNodesOfFixedCost = 200;
// For masks, and the copies in and out.
constexpr double kPaddingOverhead = 1.1;
constexpr size_t kMaxCandidates = 4096;

bool has_room(const PlanKey& plan, const DimValues& sizes) {
  return !plan.is_padded ? plan.sizes == sizes : std::ranges::all_of(sizes, [&](const auto& size) {
    return size.second <= plan.sizes.at(size.first);
  });
}

}  // namespace

PlanChoice::PlanChoice(const GraphData& graph)
    : bounds_(names_in(graph)),
      compile_cost_(kCompileCostOfNode *
                    (static_cast<double>(graph.nodes.size()) + kNodesOfFixedCost)) {
  for (const Node& node : graph.nodes) {
    for (const ValueId value : node.results) {
      const TensorType& type = graph.types[value];
      bytes_[type.num_elements()] += static_cast<double>(size_of(type.dtype));
    }
  }
}

PlanKey PlanChoice::choose(const DimValues& sizes, const std::vector<PlanKey>& plans) {
  for (const auto& [name, size] : sizes) largest_seen_[name] = std::max(largest_seen_[name], size);
  PlanKey exact = {sizes};
  // Many programs only ever see one size.
  if (plans.empty() || std::ranges::count(plans, exact) > 0) return exact;

  const PlanKey* best = nullptr;
  double best_cost = 0;
  for (const PlanKey& plan : plans) {
    if (!has_room(plan, sizes)) continue;
    const double own = cost(plan);
    if (best == nullptr || own < best_cost) std::tie(best, best_cost) = std::pair(&plan, own);
  }
  if (best == nullptr) return bucket(largest_seen_, 1);

  if (savings_.size() > kMaxCandidates) savings_.clear();
  for (const PlanKey& tighter :
       std::set{exact, bucket(sizes, 1), bucket(sizes, 2), bucket(sizes, 3)}) {
    savings_[tighter] += std::max(best_cost - cost(tighter), 0.0);
    if (savings_[tighter] < compile_cost_) continue;
    savings_.clear();  // The new plan takes some of the others' calls.
    return tighter;
  }
  return *best;
}

double PlanChoice::cost(const PlanKey& plan) const {
  double total = 0;
  for (const auto& [elements, bytes] : bytes_)
    total += bytes * static_cast<double>(Dim(elements).with(plan.sizes).code());
  return plan.is_padded ? total * kPaddingOverhead : total;
}

PlanKey PlanChoice::bucket(DimValues sizes, int digits) const {
  for (auto& [name, size] : sizes) {
    const int64_t step = std::max<int64_t>(
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size))) >> (digits - 1), 1);
    size = std::min(ceil_div(size, step) * step, bounds_.at(name).max);
  }
  return {std::move(sizes), true};
}

}  // namespace plait::internal
