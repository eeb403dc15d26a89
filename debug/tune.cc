// Errors of rounding add up as squares. So one probe of the lowered graph predicts the error of
// every policy, and only a few have to be compiled and measured.
#include "plait/debug/tune.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "plait/debug/checks/rounding.h"
#include "plait/debug/lowered_sites.h"
#include "plait/debug/values/elements.h"
#include "plait/debug/values/table.h"
#include "plait/exec/pipeline/pipeline.h"
#include "plait/exec/report.h"
#include "plait/graph/core/buffer.h"
#include "plait/graph/io/scanner.h"
#include "plait/rewrite/autocast.h"
#include "plait/trace/lists.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "tune";
// Over all samples. Each costs a few runs of the graph in f32.
constexpr int kDirections = 8;
// Of f16 in the place of bf16, as a share of what f32 costs: only some casts are added.
constexpr double kCostOfF16 = 0.01;
constexpr int kMaxCorrections = 6;
constexpr size_t kListed = 10;

void check_options(const TuneOptions& options, size_t samples) {
  if (samples == 0) fail(kName, ": there is no sample.");
  if (!std::isfinite(options.tolerance) || options.tolerance <= 0) {
    fail(kName, ": the tolerance must be above 0, not ", options.tolerance, ".");
  }
  if (!std::isfinite(options.headroom) || options.headroom < 1) {
    fail(kName, ": the headroom must be 1 or more, not ", options.headroom, ".");
  }
  if (options.curve_points < 0) fail(kName, ": curve_points must not be negative.");
}

// Weights that the samples share are copied once.
std::vector<Arrays> on_device(const Graph& graph, std::vector<Arrays> samples, Device device) {
  std::map<const Buffer*, std::pair<Array, Array>> copies;
  for (Arrays& sample : samples) {
    check_inputs(kName, graph, sample);
    for (Array& input : sample) {
      const auto [entry, is_new] = copies.try_emplace(&ArrayAccess::buffer(input), input, input);
      if (is_new) entry->second.second = value_or_throw(to_device(input, device));
      input = entry->second.second;
    }
  }
  return samples;
}

// Raises one site to a more precise class.
struct Move {
  size_t site;
  CastClass to;
  double gain_for_cost;
};

class Tuner {
 public:
  Tuner(const Graph& graph, const std::vector<Arrays>& samples, const TuneOptions& options)
      : graph_(graph),
        options_(options),
        then_(options.then.empty() ? Pipeline() : value_or_throw(Pipeline::parse(options.then))),
        samples_(on_device(graph, samples, options.compile.device)),
        exact_(followed(graph)),
        trees_(output_trees(kName, exact_, options.outputs)),
        lowered_(find_lowered_sites(value_or_throw(autocast(graph, options.dtype)))) {
    if (lowered_.sites.empty()) fail(kName, ": autocast lowers no node of this graph.");
    CompileOptions precisely = options.compile;
    precisely.allow_tf32 = false;
    const Program exact = compile_without_donation(exact_, precisely);
    for (const Arrays& sample : samples_) expected_.push_back(value_or_throw(exact.run(sample)));
    probe(precisely);
    order_moves();
  }

  TuneResult search() {
    const double target = options_.tolerance / options_.headroom;
    measure(moves_.size());
    if (measured_[moves_.size()].error > options_.tolerance) {
      fail(kName, ": even with every node in f32 the error is ", measured_[moves_.size()].error,
           ". Does an output have a NaN, or is the tolerance below what f32 gives?");
    }
    measure(0);
    size_t count = first_predicted_below(target, 0);
    for (int correction = 0; count < moves_.size() && measure(count).error > target; ++correction) {
      // The prediction was too low by this much, and it may well be so for the next policy.
      const double excess = std::clamp(measured_[count].error / predicted(count), 1.25, 4.0);
      const double goal = std::min(target / excess, predicted(count) / 1.25);
      count = correction < kMaxCorrections ? first_predicted_below(goal, count + 1) : moves_.size();
    }
    // Evenly in the logarithm of the error.
    const double most = predicted(0);
    const double least = predicted(moves_.size() - 1);
    for (int point = 1; point <= options_.curve_points; ++point) {
      const double share = static_cast<double>(point) / (options_.curve_points + 1);
      measure(first_predicted_below(most * std::pow(least / most, share), 0));
    }
    return result_for(count);
  }

 private:
  Graph followed(const Graph& graph) const {
    Graph result = value_or_throw(then_(graph));
    if (result.inputs() != graph_.inputs()) {
      fail(kName, ": the passes after autocast must keep the inputs. Apply the others first.");
    }
    return result;
  }

  void probe(const CompileOptions& options) {
    const RoundingProbe probe(followed(lowered_.marked), trees_, f32, options);
    const std::vector<RoundedValue>& values = probe.values();
    std::vector<size_t> marks;
    costs_.assign(lowered_.sites.size() + 1, 1);
    for (const RoundedValue& value : values) {
      // A pass after autocast may bring lines of its own.
      const auto line = static_cast<size_t>(value.node->provenance.line);
      marks.push_back(line < costs_.size() ? line : 0);
      costs_[marks.back()] += value.flops;
    }
    const int directions = std::max(1, kDirections / static_cast<int>(samples_.size()));
    for (const Arrays& sample : samples_) {
      const std::vector<RoundingEffect> effects = probe.run(sample, directions);
      std::vector<RoundingEffect>& by_mark = effects_.emplace_back(costs_.size());
      for (size_t i = 0; i < values.size(); ++i) {
        by_mark[marks[i]].in_own_type += effects[i].in_own_type;
        by_mark[marks[i]].in_f16 += effects[i].in_f16;
      }
    }
  }

  RoundingEffect mean_effect(size_t site) const {
    RoundingEffect mean;
    for (const std::vector<RoundingEffect>& by_mark : effects_) {
      mean.in_own_type += by_mark[site + 1].in_own_type / static_cast<double>(effects_.size());
      mean.in_f16 += by_mark[site + 1].in_f16 / static_cast<double>(effects_.size());
    }
    return mean;
  }

  // The policies to choose from are those that make the first so many moves.
  void order_moves() {
    for (size_t site = 0; site < lowered_.sites.size(); ++site) {
      const auto [own, in_f16] = mean_effect(site);
      const double cost = costs_[site + 1];
      const double first = (own - in_f16) / (kCostOfF16 * cost);
      const bool passes_f16 = options_.allow_f16 && first > in_f16 / cost;
      if (passes_f16) moves_.push_back({site, CastClass::float16, first});
      moves_.push_back({site, CastClass::float32, (passes_f16 ? in_f16 : own) / cost});
    }
    std::ranges::stable_sort(moves_, std::greater(), &Move::gain_for_cost);
  }

  std::vector<CastClass> classes_after(size_t count) const {
    std::vector<CastClass> classes(lowered_.sites.size(), CastClass::lower);
    for (size_t i = 0; i < count; ++i) classes[moves_[i].site] = moves_[i].to;
    return classes;
  }

  // On the worst sample. What no site causes is in the graph without autocast too.
  double predicted(size_t count) const {
    const std::vector<CastClass> classes = classes_after(count);
    double worst = 0;
    for (const std::vector<RoundingEffect>& by_mark : effects_) {
      double squares = 0;
      for (size_t site = 0; site < classes.size(); ++site) {
        if (classes[site] == CastClass::lower) squares += by_mark[site + 1].in_own_type;
        if (classes[site] == CastClass::float16) squares += by_mark[site + 1].in_f16;
      }
      worst = std::max(worst, squares);
    }
    return std::sqrt(worst);
  }

  size_t first_predicted_below(double error, size_t count) const {
    while (count < moves_.size() && predicted(count) > error) ++count;
    return count;
  }

  const TunedPolicy& measure(size_t count) {
    if (measured_.contains(count)) return measured_[count];
    TunedPolicy point = {
        {.dtype = options_.dtype, .policy = policy_for(lowered_.sites, classes_after(count))}};
    const Graph graph = followed(value_or_throw(autocast(graph_, point.autocast)));
    const Program program = compile_without_donation(graph, options_.compile);
    const Program distance =
        compile_without_donation(distance_graph(trees_, graph, exact_), options_.compile);
    for (size_t i = 0; i < samples_.size(); ++i) {
      const Arrays both = chained(value_or_throw(program.run(samples_[i])), expected_[i]);
      point.error =
          std::max(point.error, std::ranges::max(reals_of(run_to_host(distance, both)[0])));
    }
    point.microseconds = time_runs(program, samples_[0]);
    return measured_[count] = point;
  }

  TuneResult result_for(size_t chosen) const {
    TuneResult result = {measured_.at(chosen)};
    for (size_t site = 0; site < lowered_.sites.size(); ++site) {
      result.ranking.push_back(
          {lowered_.sites[site].key.text(), std::sqrt(mean_effect(site).in_own_type)});
    }
    std::ranges::stable_sort(result.ranking, std::greater(), &LoweringError::error);
    Rows ranked = {{"error", "nodes"}};
    for (size_t i = 0; i < std::min(kListed, result.ranking.size()); ++i) {
      ranked.push_back(
          {absl::StrFormat("%.2g", result.ranking[i].error), printable(result.ranking[i].key)});
    }
    Rows curve = {{"error", "predicted", "microseconds", "time", "in f16", "in f32"}};
    for (const auto& [count, point] : measured_) {
      result.curve.push_back(point);
      const std::vector<CastClass> classes = classes_after(count);
      curve.push_back({absl::StrFormat("%.2g", point.error),
                       absl::StrFormat("%.2g", predicted(count)),
                       absl::StrFormat("%.1f", point.microseconds),
                       absl::StrFormat("%.2fx", point.microseconds / measured_.at(0).microseconds),
                       absl::StrCat(std::ranges::count(classes, CastClass::float16)),
                       absl::StrCat(std::ranges::count(classes, CastClass::float32)),
                       count == chosen ? "chosen" : ""});
    }
    result.text = absl::StrCat(
        "The error that lowering to ", to_string(options_.dtype), " causes, of ",
        counted(std::ssize(lowered_.sites), "group"), " of nodes:\n", format_table(ranked, "rl"),
        "\nPolicies on ", to_string(options_.compile.device), ", each at the worst of ",
        counted(std::ssize(samples_), "sample"), ":\n", format_table(curve, "rrrrrrl"));
    return result;
  }

  const Graph& graph_;
  const TuneOptions& options_;
  Pipeline then_;
  std::vector<Arrays> samples_;
  Graph exact_;
  OutputTrees trees_;
  LoweredSites lowered_;
  std::vector<Arrays> expected_;                      // by sample
  std::vector<std::vector<RoundingEffect>> effects_;  // by sample and mark
  std::vector<double> costs_;                         // by mark
  std::vector<Move> moves_;
  std::map<size_t, TunedPolicy> measured_;  // by the count of moves
};

}  // namespace
}  // namespace internal

absl::StatusOr<TuneResult> tune(const Graph& graph, const std::vector<std::vector<Array>>& samples,
                                const TuneOptions& options) {
  return internal::guarded([&] {
    internal::check_options(options, samples.size());
    return internal::Tuner(graph, samples, options).search();
  });
}

}  // namespace plait
