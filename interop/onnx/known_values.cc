#include "plait/interop/onnx/known_values.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_join.h"
#include "plait/exec/reference/reference.h"
#include "plait/graph/io/scanner.h"
#include "plait/graph/named_sizes.h"
#include "plait/trace/subgraph.h"

namespace plait::internal::onnx {
namespace {

// In elements that the reference visits.
constexpr double kQuickWork = 2048;
constexpr double kMaxSlowWork = 1 << 24;
constexpr int64_t kElementsForAUnit = 64;

// An upper bound, roughly.
double work_of(const GraphData& graph, const Node& node) {
  if (node.op == Op::constant || touches_a_name(graph, node)) return 0;
  if (holds_subgraphs(node.op) || node.attributes.find("window") != nullptr) {
    return std::numeric_limits<double>::infinity();
  }
  const auto elements = [&](const ValueIds& values) {
    double total = 0;
    for (const ValueId value : values) {
      total += static_cast<double>(graph.types[value].num_elements());
    }
    return total;
  };
  const Family family = info(node.op).family;
  const double read = elements(node.operands);
  const double written = elements(node.results);
  return family == Family::contraction || family == Family::composite ? (read + 1) * (written + 1)
                                                                      : read + written;
}

const Trace& trace_of(const Tensor& tensor) {
  const Trace* trace = Trace::find_open(Trace::proxy_of(tensor).trace);
  if (trace == nullptr) fail_internal("the importer kept a tensor of a closed trace.");
  return *trace;
}

ValueId id_of(const Tensor& tensor) { return Trace::proxy_of(tensor).value; }

[[noreturn]] void fail_on_names(const std::string& what, const char* need,
                                const SizedValue& value) {
  const auto name = [](std::string* out, const auto& entry) { *out += entry.first; };
  fail_with(absl::StatusCode::kFailedPrecondition, what, " must be ", need,
            " at import, but depends on the size ", absl::StrJoin(value.names, " and ", name),
            value.obstacle.empty() ? "" : ", and ", value.obstacle, ".");
}

}  // namespace

void KnownValues::mark_parameter(const Tensor& constant) {
  marked_[id_of(constant)] = Level::parameter;
}

void KnownValues::mark_optional_input(const Tensor& constant) {
  marked_[id_of(constant)] = Level::slow;
}

bool KnownValues::was_required(const Tensor& constant) const {
  return required_.contains(id_of(constant));
}

KnownValues::Facts& KnownValues::facts_of(const Trace& trace) {
  Facts& facts = facts_[trace.id()];
  const GraphData& graph = trace.graph();
  facts.levels.resize(graph.types.size(), Level::unknown);
  facts.are_sized.resize(graph.types.size());
  facts.producers.resize(graph.types.size(), kNoNode);
  const size_t own_inputs = graph.inputs.size() - trace.captured().size();
  for (; facts.inputs_seen < graph.inputs.size(); ++facts.inputs_seen) {
    if (facts.inputs_seen < own_inputs) continue;
    const ValueId input = graph.inputs[facts.inputs_seen].value;
    const Tensor& outer = trace.captured()[facts.inputs_seen - own_inputs];
    facts.captured.emplace(input, outer);
    facts.levels[input] = level_of(outer);
    facts.are_sized[input] = comes_from_a_name(outer);
  }
  for (; facts.nodes_seen < graph.nodes.size(); ++facts.nodes_seen) {
    const Node& node = graph.nodes[facts.nodes_seen];
    Level level = work_of(graph, node) <= kQuickWork ? Level::quick : Level::slow;
    if (holds_subgraphs(node.op)) level = Level::unknown;
    for (const ValueId operand : node.operands) level = std::max(level, facts.levels[operand]);
    const bool is_sized =
        level != Level::unknown &&
        (touches_a_name(graph, node) ||
         std::ranges::any_of(node.operands, [&](ValueId id) { return facts.are_sized[id]; }));
    for (const ValueId result : node.results) {
      facts.are_sized[result] = is_sized;
      const bool is_marked = &trace == &root_ && marked_.contains(result);
      facts.levels[result] = is_marked ? marked_.at(result) : level;
      facts.producers[result] = static_cast<NodeId>(facts.nodes_seen);
    }
  }
  return facts;
}

KnownValues::Level KnownValues::level_of(const Tensor& tensor) {
  return facts_of(trace_of(tensor)).levels[id_of(tensor)];
}

bool KnownValues::comes_from_a_name(const Tensor& tensor) {
  return facts_of(trace_of(tensor)).are_sized[id_of(tensor)];
}

bool KnownValues::is_known(const Tensor& tensor) {
  return is_known_for_each_size(tensor) && !is_sized(tensor);
}

bool KnownValues::is_known_for_each_size(const Tensor& tensor) {
  return level_of(tensor) <= Level::slow;
}

bool KnownValues::is_weight(const Tensor& tensor) {
  return level_of(tensor) <= Level::parameter && !comes_from_a_name(tensor);
}

bool KnownValues::is_sized(const Tensor& tensor) {
  return comes_from_a_name(tensor) && !std::holds_alternative<Array>(evaluate(tensor));
}

std::optional<Array> KnownValues::find(const Tensor& tensor) {
  const std::optional<KnownValue> value =
      comes_from_a_name(tensor) ? std::nullopt : find_quickly(tensor);
  return value ? std::optional(std::get<Array>(*value)) : std::nullopt;
}

std::optional<KnownValue> KnownValues::find_sized(const Tensor& tensor) {
  const bool is_wanted =
      comes_from_a_name(tensor) && !is_float(tensor.dtype()) && !any_named(tensor.type().shape);
  return is_wanted ? find_quickly(tensor) : std::nullopt;
}

Ints KnownValues::named_sizes_in(const Tensor& tensor) {
  const Facts& facts = facts_of(trace_of(tensor));
  const auto entry = facts.values.find(id_of(tensor));
  if (entry == facts.values.end() || std::holds_alternative<Array>(entry->second)) return {};
  const auto& value = std::get<SizedValue>(entry->second);
  Ints sizes;
  for (const auto& [name, bounds] : value.names) sizes.push_back(Dim(name, bounds));
  // Bounds that decide a condition would drop sizes at which the model works.
  if (tensor.dtype() == boolean) return sizes;
  for (const Fraction& element : value.elements) sizes.push_back(element.top);
  return sizes;
}

std::optional<KnownValue> KnownValues::find_quickly(const Tensor& tensor) {
  if (level_of(tensor) != Level::quick) return std::nullopt;
  try {
    return evaluate(tensor);
  } catch (const Error& error) {
    // A bad index is for the run to report: it may be in a branch that is never taken.
    if (error.code() != absl::StatusCode::kOutOfRange) throw;
    return std::nullopt;
  }
}

Array KnownValues::require(const Tensor& tensor, const std::string& what) {
  const KnownValue& value = evaluate_or_fail(tensor, what);
  if (const auto* sized = std::get_if<SizedValue>(&value)) fail_on_names(what, "fixed", *sized);
  return std::get<Array>(value);
}

Ints KnownValues::require_sizes(const Tensor& tensor, const std::string& what) {
  const auto& value = std::get<SizedValue>(evaluate(tensor));
  if (!value.obstacle.empty()) fail_on_names(what, "known", value);
  Ints sizes;
  for (const auto& [top, bottom] : value.elements) {
    if (bottom != 1) fail_on_names(what, "whole numbers", value);
    sizes.push_back(top);
  }
  return sizes;
}

const KnownValue& KnownValues::evaluate_or_fail(const Tensor& tensor, const std::string& what) {
  if (level_of(tensor) != Level::unknown) return evaluate(tensor);
  const std::string need = what + " must be known at import, but ";
  std::set<std::string> names;
  if (!find_inputs(tensor, names) || names.empty()) {
    refuse(need, "depends on a loop or a branch that only the run decides.");
  }
  std::string flags;
  for (const std::string& name : names) {
    absl::StrAppend(&flags, " --const ", printable(name), "=FILE.npy");
  }
  fail_with(absl::StatusCode::kFailedPrecondition, need, "depends on the model's inputs.\nFix ",
            names.size() == 1 ? "it" : "them", " with", flags);
}

const KnownValue& KnownValues::evaluate(const Tensor& tensor) {
  const Trace& trace = trace_of(tensor);
  Facts& facts = facts_of(trace);
  ValueIds wanted = {id_of(tensor)};
  while (!wanted.empty()) {
    budget_.spend(1);
    const ValueId value = wanted.back();
    if (facts.values.contains(value)) {
      wanted.pop_back();
    } else if (facts.producers[value] == kNoNode) {
      facts.values.emplace(value, evaluate(facts.captured.at(value)));
    } else {
      const Node& node = trace.graph().nodes[facts.producers[value]];
      const size_t waiting = wanted.size();
      for (const ValueId operand : node.operands) {
        if (!facts.values.contains(operand)) wanted.push_back(operand);
      }
      if (wanted.size() == waiting) evaluate_step(trace, facts, node);
    }
  }
  return facts.values.at(id_of(tensor));
}

void KnownValues::evaluate_step(const Trace& trace, Facts& facts, const Node& node) {
  const double work = work_of(trace.graph(), node);
  if (work <= kQuickWork) {
    budget_.spend(static_cast<int64_t>(work) / kElementsForAUnit);
  } else {
    slow_work_ += work;
    if (slow_work_ > kMaxSlowWork) {
      fail_beyond_limit("the shapes depend on too large a computation, which reaches ",
                        to_string(trace.graph().types[node.results[0]]), ".");
    }
  }
  if (&trace == &root_ && marked_.contains(node.results[0])) required_.insert(node.results[0]);
  std::vector<KnownValue> given;
  std::vector<Array> operands;
  for (const ValueId operand : node.operands) {
    given.push_back(facts.values.at(operand));
    if (const auto* array = std::get_if<Array>(&given.back())) operands.push_back(*array);
  }
  if (operands.size() < given.size() || touches_a_name(trace.graph(), node)) {
    const KnownValue value = evaluate_on_sizes(trace.graph(), node, given);
    if (const auto* sized = std::get_if<SizedValue>(&value)) {
      budget_.spend(std::ssize(sized->elements));
    }
    for (const ValueId result : node.results) facts.values.emplace(result, value);
    return;
  }
  const std::vector<Array> results = node.op == Op::constant
                                         ? std::vector{node.attributes.array("value")}
                                         : evaluate_node(trace.graph(), node, operands);
  for (size_t i = 0; i < results.size(); ++i) facts.values.emplace(node.results[i], results[i]);
}

bool KnownValues::find_inputs(const Tensor& tensor, std::set<std::string>& names) {
  const Trace& trace = trace_of(tensor);
  const Facts& facts = facts_of(trace);
  std::set<ValueId> seen;
  for (ValueIds open = {id_of(tensor)}; !open.empty();) {
    budget_.spend(1);
    const ValueId value = open.back();
    open.pop_back();
    if (facts.levels[value] != Level::unknown || !seen.insert(value).second) continue;
    if (facts.producers[value] != kNoNode) {
      const Node& node = trace.graph().nodes[facts.producers[value]];
      if (node.op == Op::scan || node.op == Op::while_loop) return false;
      open.insert(open.end(), node.operands.begin(), node.operands.end());
    } else if (&trace == &root_) {
      const auto& inputs = trace.graph().inputs;
      names.insert(std::ranges::lower_bound(inputs, value, {}, &NamedValue::value)->name);
    } else if (!facts.captured.contains(value) || !find_inputs(facts.captured.at(value), names)) {
      return false;
    }
  }
  return true;
}

}  // namespace plait::internal::onnx
