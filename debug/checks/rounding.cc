#include "plait/debug/checks/rounding.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "plait/debug/checks/subgraph_runs.h"
#include "plait/debug/checks/widen.h"
#include "plait/debug/values/elements.h"
#include "plait/debug/values/mismatch.h"
#include "plait/debug/values/table.h"
#include "plait/graph/io/scanner.h"
#include "plait/trace/lists.h"
#include "plait/trace/replayer.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "check_rounding";
constexpr int kDirections = 3;
constexpr size_t kListed = 8;

Graph in_f64(const Graph& graph) {
  Trace trace(Trace::Kind::root);
  const Tensors outputs = Widening().replay(graph, add_inputs_of(graph.data()));
  return Graph(trace.finish(outputs, names_of(graph.data().outputs)));
}

// That of the type which does most of the arithmetic, so that one stray half does not excuse
// itself.
DType usual_type(const std::vector<RoundedValue>& values) {
  std::map<DType, double> work = {{f64, 0}};
  for (const auto& [place, node, top, flops] : values) {
    const TensorType& type = place.graph.data().types[place.value];
    work[type.dtype] += flops + static_cast<double>(type.num_elements());
  }
  return std::ranges::max_element(work, {}, [](const auto& entry) { return entry.second; })->first;
}

std::string ranking(const std::vector<RoundedValue>& values,
                    const std::vector<RoundingEffect>& effects) {
  std::map<std::pair<std::string, ValueId>, std::pair<double, const Place*>>
      by_name;  // over a scan's steps
  double total = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    auto& [squares, place] = by_name[{values[i].place.prefix, values[i].place.value}];
    squares += effects[i].in_own_type;
    place = &values[i].place;
    total += effects[i].in_own_type;
  }
  std::vector<std::pair<double, const Place*>> ranked;
  for (const auto& [name, entry] : by_name) {
    if (entry.first > 0) ranked.push_back(entry);
  }
  if (ranked.empty()) return "No node's rounding moves them.\n";
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
  ranked.resize(std::min(ranked.size(), kListed));
  Rows rows = {{"error", "share", "type", "node"}};
  for (const auto& [squares, place] : ranked) {
    rows.push_back({absl::StrFormat("%.2g", std::sqrt(squares)),
                    std::isfinite(total) ? absl::StrFormat("%.0f%%", 100 * squares / total) : "",
                    to_string(place->graph.data().types[place->value].dtype),
                    brief_origin(*place)});
  }
  return absl::StrFormat("To first order, rounding moves them by %.2g, most of all at:\n",
                         std::sqrt(total)) +
         format_table(rows, "rrll");
}

}  // namespace

RoundingReport report_rounding(const Graph& graph, const Arrays& inputs,
                               const CheckOptions& options) {
  check_tolerance(options.tolerance);
  const OutputTrees trees = output_trees(kName, graph);
  const GraphRun run = run_plainly(kName, graph, inputs, options.compile);
  const Graph wide = in_f64(graph);
  const std::vector<double> errors = reals_of(run_to_host(
      distance_graph(trees, graph, wide),
      chained(run.outputs, run_to_host(wide, run.inputs, options.compile)), options.compile)[0]);
  const RoundingProbe probe(graph, trees, f64, options.compile);
  const std::vector<RoundingEffect> effects = probe.run(run.inputs, kDirections);

  const DType usual = usual_type(probe.values());
  const double tolerance = options.tolerance.value_or(
      tolerance_of(usual == f32 && options.compile.allow_tf32 ? f16 : usual));
  RoundingReport report = {.by_node = std::vector<double>(graph.num_nodes())};
  Rows rows;
  for (const auto& [name, positions] : trees) {
    const double error = errors[rows.size()];
    report.verdict.passed &= error <= tolerance;
    rows.push_back({quote_if_needed(name), absl::StrFormat("%.2g", error),
                    error <= tolerance ? "" : "too much"});
  }
  report.verdict.text =
      absl::StrFormat("The outputs' errors against f64, in norm, at a tolerance of %.2g:\n",
                      tolerance) +
      format_table(rows, "lrl") + ranking(probe.values(), effects);
  for (size_t i = 0; i < effects.size(); ++i)
    report.by_node[probe.values()[i].top] += effects[i].in_own_type;
  for (double& error : report.by_node) error = std::sqrt(error);
  return report;
}

}  // namespace internal

absl::StatusOr<CheckResult> check_rounding(const Graph& graph, const std::vector<Array>& inputs,
                                           const CheckOptions& options) {
  return internal::guarded(
      [&] { return internal::report_rounding(graph, inputs, options).verdict; });
}

}  // namespace plait
