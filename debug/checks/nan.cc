#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_join.h"
#include "plait/debug/checks/checks.h"
#include "plait/debug/checks/subgraph_runs.h"
#include "plait/debug/values/elements.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/io/scanner.h"

namespace plait {
namespace internal {
namespace {

const char* name_of(Health health) { return health == Health::nan ? "NaN" : "infinity"; }

// The element of an operand that an elementwise op reads for the result's element at `offset`.
int64_t broadcast_offset(const Shape& operand, const Shape& result, int64_t offset) {
  int64_t source = 0;
  int64_t stride = 1;
  for (auto from = operand.rbegin(), to = result.rbegin(); from != operand.rend(); ++from, ++to) {
    source += offset % *to % *from * stride;
    stride *= *from;
    offset /= *to;
  }
  return source;
}

// Where a NaN or an infinity enters a graph.
struct Source {
  Health health = Health::finite;
  // Inputs and constants are not computed, and their infinities are most often masks.
  bool is_computed = false;
  std::string example = {};
};

// Element by element, so that a mask elsewhere in an operand hides nothing.
Source elementwise_source(const NodeValues& step) {
  const Array& result = step.results[0];
  const std::vector<double> values = reals_of(result);
  std::vector<std::vector<double>> operands;
  for (const Array& operand : step.operands) operands.push_back(reals_of(operand));
  Source source{.is_computed = true};
  Ints offsets(operands.size());
  for (int64_t at = 0; at < std::ssize(values); ++at) {
    const Health health = health_of(values[at]);
    if (health <= source.health) continue;
    Health given = Health::finite;
    for (size_t i = 0; i < operands.size(); ++i) {
      offsets[i] = broadcast_offset(step.operands[i].shape(), result.shape(), at);
      given = std::max(given, health_of(operands[i][offsets[i]]));
    }
    if (health <= given) continue;
    std::vector<std::string> arguments(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      arguments[i] = format_element(step.operands[i], offsets[i]);
    }
    source.health = health;
    source.example = absl::StrCat("element ", format_position(result.shape(), at), " is ",
                                  info(step.node->op).name, "(", absl::StrJoin(arguments, ", "),
                                  ") = ", format_element(result, at));
  }
  return source;
}

Source source_in(const Array& array, bool is_computed) {
  const Health health = health_of(array);
  const std::vector<double> values = reals_of(array);
  const auto is_worst = [&](double value) { return health_of(value) == health; };
  const int64_t at = std::ranges::find_if(values, is_worst) - values.begin();
  return {health, is_computed,
          absl::StrCat("element ", format_position(array.shape(), at), " is ",
                       format_element(array, at))};
}

struct Finding {
  ValueId value = 0;
  Source source;
  std::string text;  // "NaN comes from ..."
};

// An infinity that was given is blamed only if nothing else can be.
bool is_suspect(const Source& source) { return source.is_computed || source.health == Health::nan; }

class Search {
 public:
  Search(const GraphRun& run, const CompileOptions& options)
      : run_(run), graph_(run.graph.data()), options_(options), health_(graph_.types.size()) {
    for (ValueId input = 0; input < std::ssize(run.inputs); ++input) {
      health_[input] = health_of(run.inputs[input]);
      if (health_[input] != Health::finite) add(input, source_in(run.inputs[input], false));
    }
    NodeWalker walker(run.graph, run.inputs, options);
    while (const std::optional<NodeValues> step = walker.next()) visit(*step);
  }

  // The first source of what shows in the outputs, among those at least as grave as `least`.
  const Finding* culprit(Health least = Health::infinite) const {
    const std::vector<Health> traced = trace_back_from_outputs();
    const Finding* mask = nullptr;
    for (const Finding& finding : findings_) {
      const Health health = finding.source.health;
      if (health < least || health != traced[finding.value]) continue;
      if (is_suspect(finding.source)) return &finding;
      if (mask == nullptr) mask = &finding;
    }
    return mask;
  }

  const Finding* first_suspect() const {
    const auto found = std::ranges::find_if(findings_, is_suspect, &Finding::source);
    return found == findings_.end() ? nullptr : &*found;
  }

 private:
  void add(ValueId value, const Source& source) {
    findings_.push_back({value, source,
                         absl::StrCat(name_of(source.health), " comes from ", run_.origin_of(value),
                                      ".\n  Its ", source.example, ".\n")});
  }

  void visit(const NodeValues& step) {
    const Node& node = *step.node;
    const Family family = info(node.op).family;
    Health given = Health::finite;
    for (const ValueId operand : node.operands) given = std::max(given, health_[operand]);
    for (size_t i = 0; i < node.results.size(); ++i) {
      const ValueId value = node.results[i];
      health_[value] = health_of(step.results[i]);
      if (health_[value] == Health::finite) continue;
      if (family == Family::elementwise) {
        const Source source = elementwise_source(step);
        if (source.health != Health::finite) add(value, source);
      } else if (const std::optional<Finding> inside = look_inside(step, given)) {
        findings_.push_back(*inside);
        findings_.back().value = value;
        findings_.back().source.health = health_[value];
      } else if (health_[value] > given) {
        // A view makes nothing, but `pad` fills in a constant.
        add(value, source_in(step.results[i], family != Family::source && family != Family::view));
      }
    }
  }

  // What a node's subgraph adds to the ills that it was `given`.
  std::optional<Finding> look_inside(const NodeValues& step, Health given) const {
    if (given == Health::nan) return std::nullopt;
    std::optional<Finding> found;
    find_subgraph_run(run_, step, options_, [&](const GraphRun& inner) {
      if (health_of(inner.outputs) == Health::finite) return false;
      const Search search(inner, options_);
      const Finding* culprit = search.culprit();
      if (culprit == nullptr || culprit->value < std::ssize(inner.inputs)) return false;
      if (!found || is_suspect(culprit->source)) found = *culprit;
      return is_suspect(culprit->source);
    });
    return found;
  }

  // For each value, which of its ills an output inherits. A NaN comes from an operand's NaN if
  // there is one, and only otherwise from an infinity.
  std::vector<Health> trace_back_from_outputs() const {
    std::vector<Health> traced(health_.size());
    const Health worst = health_of(run_.outputs);
    for (const NamedValue& output : graph_.outputs) {
      if (health_[output.value] == worst) traced[output.value] = worst;
    }
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      Health inherited = Health::finite;
      for (const ValueId result : node.results) inherited = std::max(inherited, traced[result]);
      Health given = Health::finite;
      for (const ValueId operand : node.operands) given = std::max(given, health_[operand]);
      inherited = std::min(inherited, given);
      for (const ValueId operand : node.operands) {
        if (health_[operand] >= inherited) traced[operand] = std::max(traced[operand], inherited);
      }
    }
    return traced;
  }

  const GraphRun& run_;
  const GraphData& graph_;
  const CompileOptions& options_;
  std::vector<Health> health_;  // by value
  std::vector<Finding> findings_;
};

CheckResult check_for_nan(const GraphRun& run, const CompileOptions& options) {
  const Search search(run, options);
  const Finding* first = search.first_suspect();
  const Health worst = health_of(run.outputs);
  if (worst == Health::finite) {
    if (first == nullptr) return {true, "No node makes a NaN or an infinity.\n"};
    return {false, "The first " + first->text + "It does not reach an output.\n"};
  }

  const auto is_worst = [&](const Array& output) { return health_of(output) == worst; };
  const auto index = std::ranges::find_if(run.outputs, is_worst) - run.outputs.begin();
  std::string text =
      absl::StrCat("The output ", quote_if_needed(run.graph.data().outputs[index].name),
                   worst == Health::nan ? " has a NaN.\n" : " has an infinity.\n");
  const Finding* culprit = search.culprit();
  if (culprit == nullptr) {
    return {false, text + "It has none once every node's result is stored. Try --check.\n"};
  }
  text += "The first " + culprit->text;
  if (const Finding* nan = search.culprit(Health::nan); nan != nullptr && nan != culprit) {
    text += "After it, the first " + nan->text;
  }
  if (first != nullptr && first->value < culprit->value) {
    text += "Earlier, and with no part in that output, another " + first->text;
  }
  return {false, text};
}

}  // namespace
}  // namespace internal

absl::StatusOr<CheckResult> check_nan(const Graph& graph, const std::vector<Array>& inputs,
                                      const CheckOptions& options) {
  using namespace internal;
  return guarded([&] {
    return check_for_nan(run_plainly("check_nan", graph, inputs, options.compile), options.compile);
  });
}

}  // namespace plait
