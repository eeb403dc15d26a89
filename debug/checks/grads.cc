#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "plait/debug/checks/checks.h"
#include "plait/debug/checks/slopes.h"
#include "plait/debug/values/mismatch.h"
#include "plait/debug/values/table.h"
#include "plait/rewrite/autodiff/differentiated_inputs.h"
#include "plait/trace/subgraph.h"

namespace plait {
namespace internal {
namespace {

constexpr const char* kName = "check_grads";

struct Precision {
  std::vector<DifferenceStep> steps;  // A derivative is right if any of them agrees.
  double tolerance;
  double noise;  // of a difference, for each unit of the values
};

// A step must not cross a kink, nor drown in rounding, and no one size suits all graphs.
Precision precision_in(DType dtype) {
  if (dtype == f64) return {{{1e-6}, {1e-8}, {1e-4}, {1e-7, 1e-4}}, 1e-5, 4e-9};
  return {{{3e-3}, {3e-4}, {3e-2}, {3e-3, 3e-2}}, 5e-3, 3e-4};
}

GradientSubject subject_of(const Graph& graph, const std::vector<std::string>& wrt) {
  const GraphData& data = graph.data();
  std::vector<size_t> inputs;
  if (!wrt.empty()) inputs = chosen_inputs(kName, data, {wrt});
  for (size_t i = 0; wrt.empty() && i < data.inputs.size(); ++i) {
    if (is_float(data.types[i].dtype) && data.role(data.inputs[i].name) != Role::frozen)
      inputs.push_back(i);
  }
  const auto is_a_float = [](const NamedType& output) { return is_float(output.type.dtype); };
  const std::vector<NamedType> outputs = graph.outputs();
  if (inputs.empty() || std::ranges::none_of(outputs, is_a_float)) {
    fail(kName, ": the graph needs a float input that is not frozen, and a float output.");
  }
  if (std::ranges::none_of(data.nodes,
                           [](const Node& node) { return node.provenance.made_by == "grad"; })) {
    return {graph, inputs};
  }
  GradientSubject joint = {graph};
  const bool has_loss = is_a_float(outputs[0]) && outputs[0].type.rank() == 0 &&
                        std::ranges::count(data.transforms, "value_and_grad") > 0 &&
                        !outputs[0].name.starts_with("grad.");
  for (size_t i = 0; has_loss && i < inputs.size(); ++i) {
    const NamedType gradient = {"grad." + data.inputs[inputs[i]].name, data.types[inputs[i]]};
    const auto found = std::ranges::find(outputs, gradient.name, &NamedType::name);
    if (found == outputs.end() || found->type.shape != gradient.type.shape) continue;
    joint.wrt.push_back(inputs[i]);
    joint.gradients.push_back(found - outputs.begin());
  }
  if (!joint.wrt.empty()) return joint;
  if (!wrt.empty()) return {graph, inputs};
  fail(kName,
       ": the graph holds a backward pass, but does not give its loss.\nCheck the graph before "
       "grad, or use value_and_grad. To check its own derivatives, name the inputs in wrt.");
}

std::string in_words(const Slopes& slopes) {
  return absl::StrFormat(
      "  Along a random direction the slope is %.6g, but finite differences give %.6g.\n",
      slopes.by_rule, slopes.by_difference);
}

// That of the narrowest custom call, which cannot be widened.
DType precision_of(const GraphData& graph) {
  DType dtype = f64;
  const std::function<void(const GraphData&)> visit = [&](const GraphData& part) {
    for (const Node& node : part.nodes) {
      for (const char* name : body_names(node.op)) visit(subgraph_of(node.attributes, name));
      if (node.op != Op::custom_call) continue;
      for (const TensorType& type : part.types_of(chained(node.operands, node.results))) {
        if (type.dtype == f32) dtype = f32;
        if (!is_half(type.dtype)) continue;
        fail(location_prefix(node.provenance), kName, ": finite differences mean nothing in ",
             to_string(type.dtype), ". Capture the custom call in f32 or f64.");
      }
    }
  };
  visit(graph);
  return dtype;
}

// For a graph whose users' rules are right.
std::string blame(const GradientSubject& subject, const Arrays& inputs, const DifferenceStep& step,
                  const CompileOptions& options) {
  const SlopeProgram program(subject, /*of_all_nodes=*/true, options);
  const std::vector<Slopes> slopes = program.run(inputs, step);
  const auto worst = std::ranges::max_element(slopes.begin() + 1, slopes.end(), {}, &Slopes::gap);
  if (worst == slopes.end() ||
      worst->gap() < slopes[0].gap() / static_cast<double>(2 * slopes.size())) {
    return subject.gradients.empty()
               ? "No one node is to blame.\n"
               : "The rules of the forward nodes are right, so the backward pass is not theirs.\n"
                 "Did a pass replace a node after grad?\n";
  }
  const Place& place = program.probes()[worst - slopes.begin() - 1].place;
  return absl::StrCat("Most of that comes from ", brief_origin(place), ".\n  ",
                      node_at(place)->op == Op::stop_gradient
                          ? "It blocks a derivative that finite differences see.\n"
                          : "If it has a kink or a jump near these inputs, try others.\n");
}

CheckResult check_slopes(const GradientSubject& subject, Arrays inputs,
                         const CheckOptions& options) {
  const DType dtype = precision_of(subject.graph.data());
  const Precision precision = precision_in(dtype);
  for (Array& input : inputs) input = value_or_throw(to_device(input, options.compile.device));
  const SlopeProgram program(subject, /*of_all_nodes=*/false, options.compile);
  const std::vector<Slopes> first = program.run(inputs, precision.steps[0]);
  if (!std::isfinite(first[0].by_rule + first[0].by_difference)) {
    return {false,
            "A derivative is not finite at these inputs. Check the graph's gradient for a NaN.\n"};
  }
  std::map<size_t, Slopes> wrong;
  // Steps that are long enough for f32 cross the kinks of other nodes.
  const bool tests_whole = dtype == f64;
  for (size_t i = tests_whole ? 0 : 1; i < first.size(); ++i) wrong[i] = first[i];
  for (size_t i = 0; i < precision.steps.size() && !wrong.empty(); ++i) {
    const std::vector<Slopes> slopes = i == 0 ? first : program.run(inputs, precision.steps[i]);
    std::erase_if(wrong, [&](const auto& entry) {
      return slopes[entry.first].agree(options.tolerance.value_or(precision.tolerance),
                                       precision.noise);
    });
  }
  if (wrong.empty()) {
    return {true,
            tests_whole
                ? absl::StrCat("The derivatives by ", counted(std::ssize(subject.wrt), "input"),
                               " agree with finite differences.\n")
                : "Your rules agree with finite differences. A custom call in f32 is too coarse "
                  "for a test of the whole graph.\n"};
  }
  if (const auto rule = wrong.upper_bound(0); rule != wrong.end()) {
    const size_t others = std::distance(rule, wrong.end()) - 1;
    const auto& [place, is_forward] = program.probes()[rule->first - 1];
    return {false, absl::StrCat(
                       is_forward ? "The jvp rule of " : "The rule of ", brief_origin(place),
                       " is not its derivative.\n", in_words(rule->second),
                       others > 0 ? absl::StrCat("The same holds for ", others, " more.\n") : "")};
  }
  // A node after a stop_gradient may have no derivative at all.
  const absl::StatusOr<std::string> cause =
      guarded([&] { return blame(subject, inputs, precision.steps[0], options.compile); });
  return {false,
          absl::StrCat(
              "The derivatives depart from finite differences.\n", in_words(wrong[0]),
              cause.ok() ? *cause
                         : absl::StrCat("No node can be named: ", cause.status().message(), "\n"))};
}

}  // namespace
}  // namespace internal

absl::StatusOr<CheckResult> check_grads(const Graph& graph, const std::vector<Array>& inputs,
                                        const CheckOptions& options) {
  using namespace internal;
  return guarded([&] {
    check_tolerance(options.tolerance);
    return check_slopes(subject_of(graph, options.wrt), host_inputs(kName, graph, inputs), options);
  });
}

}  // namespace plait
