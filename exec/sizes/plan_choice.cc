#include "plait/exec/sizes/plan_choice.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <random>
#include <ranges>
#include <set>

#include "plait/graph/core/shape.h"
#include "plait/graph/named_sizes.h"

namespace plait::internal {
namespace {

// Of a graph's values. A GPU takes about 10 ms for them, as fusion spares it most.
constexpr double kBytesWorthAPlan = 6e10;
// Sizes of this many calls, and of a quarter of all, get a plan without padding.
constexpr size_t kCallsWorthAnExactPlan = 64;
constexpr size_t kCallsThatShowTheSizes = 32;
constexpr double kNearTheBounds = 16;  // times the work

bool has_room(const PlanKey& plan, const DimValues& sizes) {
  const auto values = std::views::values;
  return plan.is_padded ? std::ranges::equal(values(sizes), values(plan.sizes), std::less_equal<>())
                        : plan.sizes == sizes;
}

}  // namespace

PlanChoice::PlanChoice(const GraphData& graph) : bounds_(names_in(graph)) {
  for (const NamedValue& input : graph.inputs) {
    const TensorType& type = graph.types[input.value];
    if (any_named(type.shape)) input_elements_.emplace_back(type.num_elements());
  }
  for (const TensorType& type : graph.types)
    bytes_[type.num_elements()] += static_cast<double>(size_of(type.dtype));
}

void PlanChoice::remember(const DimValues& sizes) {
  for (const auto& [name, size] : sizes)
    largest_seen_[name] = std::max({largest_seen_[name], size, int64_t{1}});
  ++counts_[calls_.emplace_back(sizes)];
  if (calls_.size() > kRememberedCalls) {
    if (--counts_[calls_.front()] == 0) counts_.erase(calls_.front());
    calls_.pop_front();
  }
  if (calls_to_wait_ > 0) --calls_to_wait_;
}

PlanKey PlanChoice::choose(const DimValues& sizes, const std::vector<PlanKey>& plans) {
  remember(sizes);
  PlanKey exact = {sizes};
  const bool is_usual = counts_[sizes] >= std::max(kCallsWorthAnExactPlan, calls_.size() / 4);
  // Without bounds near its sizes, a program may well never see others.
  if ((plans.empty() && !foresee()) || is_usual || std::ranges::count(plans, exact) > 0)
    return exact;

  if (plan_work_.size() > 2 * plans.size()) plan_work_.clear();
  const PlanKey* best = nullptr;
  for (const PlanKey& plan : plans) {
    if (!has_room(plan, sizes)) continue;
    const auto [entry, is_new] = plan_work_.try_emplace(plan.sizes);
    if (is_new) entry->second = work(plan.sizes);
    if (best == nullptr || entry->second < plan_work_.at(best->sizes)) best = &plan;
  }
  // One that was foreseen takes its memory only if the calls come to need it.
  PlanKey for_all = bucket(largest_seen_, 1);
  return best != nullptr && has_room(for_all, best->sizes) ? *best : for_all;
}

// The first few calls say little, so at first all sizes up to theirs count as well.
std::map<DimValues, double> PlanChoice::expected_calls() const {
  constexpr int kGuesses = 128;
  std::map<DimValues, double> all(counts_.begin(), counts_.end());
  if (calls_.size() >= kCallsThatShowTheSizes) return all;
  const PlanKey largest = bucket(largest_seen_, 1);
  std::minstd_rand random;  // NOLINT(*-random-generator-seed, cert-*): the same in each process
  for (int i = 0; i < kGuesses; ++i) {
    DimValues sizes;
    for (const auto& [name, size] : largest.sizes) {
      const int64_t least = bounds_.at(name).min;
      sizes[name] = least + static_cast<int64_t>(random()) % (size - least + 1);
    }
    all[sizes] += static_cast<double>(kCallsThatShowTheSizes - calls_.size()) / 2 / kGuesses;
  }
  return all;
}

std::optional<PlanKey> PlanChoice::propose(const std::vector<PlanKey>& plans) {
  if (calls_to_wait_ > 0) return std::nullopt;
  struct Calls {
    std::vector<int64_t> sizes;
    double count = 0;
    double work = std::numeric_limits<double>::infinity();  // of their plan
  };
  std::vector<double> works;
  works.reserve(plans.size());
  for (const PlanKey& plan : plans) works.push_back(work(plan.sizes));
  std::vector<Calls> all;
  std::set<PlanKey> candidates;
  // Few plans should be far apart, for the sizes that are yet to come.
  const int finest = plans.size() < 6 ? 2 : plans.size() < 24 ? 3 : 4;
  for (const auto& [sizes, count] : expected_calls()) {
    const auto values = std::views::values(sizes);
    Calls calls = {{values.begin(), values.end()}, count};
    for (size_t i = 0; i < plans.size(); ++i)
      if (has_room(plans[i], sizes)) calls.work = std::min(calls.work, works[i]);
    if (calls.work == std::numeric_limits<double>::infinity()) continue;
    all.push_back(std::move(calls));
    for (int digits = 1; digits <= finest; ++digits) candidates.insert(bucket(sizes, digits));
  }

  double bytes = 0;
  for (const auto& [elements, each] : bytes_)
    bytes += each * static_cast<double>(Dim(elements).with(largest_seen_).code());
  double most = kBytesWorthAPlan / bytes * work(largest_seen_);
  std::optional<PlanKey> best;
  for (const PlanKey& candidate : candidates) {
    const auto values = std::views::values(candidate.sizes);
    const std::vector<int64_t> room(values.begin(), values.end());
    const double own = work(candidate.sizes);
    double spared = 0;
    for (const Calls& calls : all) {
      if (own < calls.work && std::ranges::equal(calls.sizes, room, std::less_equal<>()))
        spared += calls.count * (calls.work - own);
    }
    if (spared > most) std::tie(most, best) = std::pair(spared, candidate);
  }
  // This search takes milliseconds.
  patience_ = best ? 1 : std::min(2 * patience_, kRememberedCalls);
  calls_to_wait_ = best ? 0 : patience_;
  return best;
}

std::optional<PlanKey> PlanChoice::foresee() const {
  PlanKey largest = {{}, true};
  for (const auto& [name, bounds] : bounds_) {
    if (bounds.max / largest_seen_.at(name) > static_cast<int64_t>(kNearTheBounds))
      return std::nullopt;
    largest.sizes[name] = bounds.max;
  }
  const bool is_near = work(largest.sizes) <= kNearTheBounds * work(largest_seen_);
  return is_near ? std::optional(largest) : std::nullopt;
}

double PlanChoice::work(const DimValues& sizes) const {
  double total = 0;
  for (const Dim elements : input_elements_)
    total += static_cast<double>(elements.with(sizes).code());
  return total;
}

PlanKey PlanChoice::bucket(DimValues sizes, int digits) const {
  for (auto& [name, size] : sizes) {
    size = std::max<int64_t>(size, 1);
    // Kernels lose more on a length that is no multiple of 8 than its padding would cost.
    const auto floor = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
    const int64_t step = std::max<int64_t>(
        floor >> (digits - 1), bounds_.at(name).max > 128 ? std::min<int64_t>(floor, 8) : 1);
    size = std::min(ceil_div(size, step) * step, bounds_.at(name).max);
  }
  return {std::move(sizes), true};
}

}  // namespace plait::internal
