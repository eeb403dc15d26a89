// Three things can make a device's outputs depart from the reference's: a wrong node, differences
// of rounding that later nodes magnify, and fusion. This tells them apart.
#include <algorithm>
#include <cmath>

#include "plait/debug/checks/checks.h"
#include "plait/debug/checks/reference.h"
#include "plait/debug/values/elements.h"
#include "plait/debug/values/mismatch.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/scanner.h"

namespace plait {
namespace internal {
namespace {

// How many roundings of the sum of its terms' sizes a sum in another order may be off by.
constexpr double kSumRoundings = 8;
// A composite is several ops deep, and softmax magnifies the rounding of large scores. In a half
// type that is lost in the last rounding.
constexpr double kCompositeSlack = 8;

CompileOptions on_reference() { return {.device = reference()}; }

bool sums_products(Op op) {
  return info(op).contracts() || op == Op::sum || op == Op::mean || op == Op::cumsum ||
         op == Op::scatter_add || op == Op::avg_pool;
}

Arrays run_alone_on_reference(const Node& node, const Arrays& operands) {
  GraphData graph;
  Node copy{.op = node.op, .attributes = node.attributes, .provenance = node.provenance};
  copy.provenance.forward = kNoNode;
  for (const Array& operand : operands) {
    copy.operands.push_back(graph.add_input(absl::StrCat("v", graph.types.size()), operand.type()));
  }
  for (const ValueId result : graph.add_node(std::move(copy)).results) {
    graph.outputs.push_back({absl::StrCat("v", result), result});
  }
  return run_to_host(Graph(std::move(graph)), operands, on_reference());
}

// Where terms cancel, a sum's error is small beside them but not beside the result.
double size_of_terms(const NodeValues& step) {
  Arrays magnitudes = step.operands;
  for (Array& operand : magnitudes) {
    if (!is_float(operand.dtype())) continue;
    std::vector<double> values = reals_of(operand);
    for (double& value : values) value = std::abs(value);
    operand = value_or_throw(Array::from_values({f64, operand.shape()}, values));
  }
  return largest_finite(run_alone_on_reference(*step.node, magnitudes)[0]);
}

class Checker {
 public:
  Checker(const GraphRun& run, const CompileOptions& options, std::optional<double> tolerance)
      : run_(run),
        graph_(run.graph.data()),
        options_(options),
        tolerance_(tolerance),
        inherited_(inherited_tolerances(graph_)) {}

  // The first of the graph's own outputs that departs.
  std::optional<std::string> compare_outputs(const Arrays& actual, const Arrays& expected) const {
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const auto& [name, value] = graph_.outputs[i];
      if (const auto how = find_mismatch(actual[i], expected[i], {inherited_[value]})) {
        return absl::StrCat("The output ", quote_if_needed(name),
                            " departs from the reference.\n  ", *how, "\n");
      }
    }
    return std::nullopt;
  }

  // Gives the reference the operands that the device had, so that errors cannot add up.
  std::optional<std::string> find_wrong_node() const {
    NodeWalker walker(run_.graph, run_.inputs, options_);
    while (const std::optional<NodeValues> step = walker.next()) {
      if (auto text = compare_node(*step)) return text;
    }
    return std::nullopt;
  }

  // Lets the device and the reference each go on from its own values.
  std::optional<std::string> find_drift() const {
    NodeWalker device(run_.graph, run_.inputs, options_);
    NodeWalker oracle(run_.graph, run_.inputs, on_reference());
    while (const std::optional<NodeValues> step = device.next()) {
      const Arrays expected = oracle.next().value().results;
      for (size_t i = 0; i < expected.size(); ++i) {
        const ValueId value = step->node->results[i];
        if (const auto how = find_mismatch(step->results[i], expected[i], {inherited_[value]})) {
          return absl::StrCat(run_.origin_of(value), ".\n  ", *how, "\n");
        }
      }
    }
    return std::nullopt;
  }

  // Bisects for a value that cures the outputs when it is stored as well as those before it.
  std::optional<ValueId> find_value_lost_in_fusion(const Arrays& expected) const {
    const std::vector<bool> live = find_live_nodes(graph_);
    ValueIds values;
    for (size_t id = 0; id < live.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (!live[id] || info(node.op).family == Family::source) continue;
      values.insert(values.end(), node.results.begin(), node.results.end());
    }
    const auto departs_storing_up_to = [&](ValueId last) {
      GraphData graph = graph_;
      for (const ValueId value : values) {
        if (value <= last) graph.outputs.push_back({"", value});
      }
      for (size_t i = 0; i < graph.outputs.size(); ++i)
        graph.outputs[i].name = absl::StrCat("v", i);
      const Arrays actual = run_to_host(Graph(std::move(graph)), run_.inputs, options_);
      return compare_outputs(actual, expected).has_value();
    };
    const auto cure = std::ranges::partition_point(values, departs_storing_up_to);
    return cure == values.end() ? std::nullopt : std::optional(*cure);
  }

 private:
  // What a node may add itself. TF32 has the precision of f16.
  double own_tolerance(const Node& node, DType dtype) const {
    if (tolerance_) return *tolerance_;
    const Family family = info(node.op).family;
    const bool may_use_tf32 = options_.allow_tf32 && dtype == f32 &&
                              (family == Family::contraction || family == Family::composite);
    double tolerance = tolerance_of(may_use_tf32 ? f16 : dtype);
    if (family == Family::composite && !is_half(dtype) && !may_use_tf32) {
      tolerance *= kCompositeSlack;
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const Graph* subgraph = std::get_if<Graph>(&attribute)) {
        for (const double inner : inherited_tolerances(subgraph->data())) {
          tolerance = std::max(tolerance, inner);
        }
      }
    }
    return tolerance;
  }

  // For each value, that of the narrowest type on the way to it.
  std::vector<double> inherited_tolerances(const GraphData& graph) const {
    std::vector<double> tolerances(graph.types.size());
    for (const Node& node : graph.nodes) {
      double given = 0;
      for (const ValueId operand : node.operands) given = std::max(given, tolerances[operand]);
      for (const ValueId result : node.results) {
        tolerances[result] = std::max(given, own_tolerance(node, graph.types[result].dtype));
      }
    }
    return tolerances;
  }

  std::optional<std::string> compare_node(const NodeValues& step) const {
    const Node& node = *step.node;
    if (node.op == Op::constant) return std::nullopt;
    const Arrays expected = run_alone_on_reference(node, step.operands);
    for (size_t i = 0; i < expected.size(); ++i) {
      const DType dtype = expected[i].dtype();
      Allowance allowance{.relative = own_tolerance(node, dtype),
                          .scale = info(node.op).family == Family::elementwise
                                       ? Scale::element_or_one
                                       : Scale::largest};
      std::optional<std::string> how = find_mismatch(step.results[i], expected[i], allowance);
      if (how && sums_products(node.op) && is_float(dtype)) {
        allowance.absolute =
            kSumRoundings * epsilon_of(accumulator_type(dtype)) * size_of_terms(step);
        how = find_mismatch(step.results[i], expected[i], allowance);
      }
      if (!how) continue;
      if (auto inside = look_inside(step)) return inside;
      return absl::StrCat(run_.origin_of(node.results[i]), ".\n  ", *how, "\n");
    }
    return std::nullopt;
  }

  std::optional<std::string> look_inside(const NodeValues& step) const {
    const auto departs = [&](const GraphRun& run) {
      return Checker(run, options_, tolerance_)
          .compare_outputs(run.outputs, run_to_host(run.graph, run.inputs, on_reference()))
          .has_value();
    };
    const std::optional<GraphRun> inner = find_subgraph_run(run_, step, options_, departs);
    return inner ? Checker(*inner, options_, tolerance_).find_wrong_node() : std::nullopt;
  }

  const GraphRun& run_;
  const GraphData& graph_;
  const CompileOptions& options_;
  std::optional<double> tolerance_;
  std::vector<double> inherited_;
};

CheckResult check_against_reference(const GraphRun& run, const CompileOptions& options,
                                    std::optional<double> tolerance) {
  const Checker checker(run, options, tolerance);
  const Arrays expected = run_to_host(run.graph, run.inputs, on_reference());
  const std::optional<std::string> outputs = checker.compare_outputs(run.outputs, expected);
  if (const auto node = checker.find_wrong_node()) {
    return {false, outputs.value_or("The outputs agree with the reference.\n") +
                       "The first node that departs, given the same operands, is " + *node};
  }
  if (!outputs) {
    return {true, absl::StrCat("On ", to_string(options.device),
                               ", the outputs and every node agree with the reference.\n")};
  }

  const std::string text = *outputs + "Each node agrees with it, given the same operands.\n";
  const std::optional<std::string> drift = checker.find_drift();
  if (drift)
    return {false, text + "Differences of rounding first outgrow the tolerance at " + *drift};
  if (const auto value = checker.find_value_lost_in_fusion(expected)) {
    return {false, absl::StrCat(text, "The mismatch comes from fusing or simplifying ",
                                run.origin_of(*value), ".\n  It goes away once that is stored.\n")};
  }
  return {false, text + "The mismatch shows only when the graph is compiled as a whole.\n"};
}

}  // namespace

bool outputs_depart(const GraphRun& run, const Arrays& expected, const CheckOptions& options) {
  return Checker(run, options.compile, options.tolerance)
      .compare_outputs(run.outputs, expected)
      .has_value();
}

}  // namespace internal

absl::StatusOr<CheckResult> check_device_results(const Graph& graph,
                                                 const std::vector<Array>& inputs,
                                                 const CheckOptions& options) {
  using namespace internal;
  constexpr const char* kName = "check_device_results";
  return guarded([&] {
    if (options.compile.device == reference()) fail(kName, ": the device must be cpu or cuda.");
    check_tolerance(options.tolerance);
    return check_against_reference(run_plainly(kName, graph, inputs, options.compile),
                                   options.compile, options.tolerance);
  });
}

}  // namespace plait
