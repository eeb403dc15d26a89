#include "plait/rewrite/passes/value_names.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "plait/graph/core/nearest_name.h"
#include "plait/graph/io/scanner.h"
#include "plait/trace/trace.h"

namespace plait::internal {
namespace {

std::vector<NamedValue> named_values(const GraphData& graph) {
  std::vector<NamedValue> values = graph.inputs;
  values.insert(values.end(), graph.outputs.begin(), graph.outputs.end());
  for (const Node& node : graph.nodes) {
    if (node.op == Op::tap) values.push_back({name_of_tap(node), node.results[0]});
  }
  return values;
}

}  // namespace

std::string name_of_tap(const Node& tap) {
  const std::string& whole = tap.attributes.text("name");
  absl::string_view name = whole;
  const bool is_derivative = tap.operands.size() > 1;
  while (is_derivative &&
         (absl::ConsumePrefix(&name, "grad.") || absl::ConsumePrefix(&name, "tangent."))) {
  }
  return whole.substr(0, whole.size() - name.size()) +
         join_scopes(tap.provenance.scope, std::string(name));
}

std::optional<ValueId> find_value(const GraphData& graph, const std::string& name) {
  const std::string bare(absl::StripPrefix(name, "%"));
  if (ValueId value = 0; is_all_digits(bare) && absl::SimpleAtoi(bare, &value)) {
    if (value < std::ssize(graph.types)) return value;
  }
  for (const NamedValue& named : named_values(graph)) {
    if (named.name == bare || quote(named.name) == bare) return named.value;
  }
  return std::nullopt;
}

ValueId value_named(const char* caller, const GraphData& graph, const std::string& name) {
  if (const std::optional<ValueId> value = find_value(graph, name)) return *value;
  std::vector<std::string> names;
  for (const NamedValue& named : named_values(graph)) names.push_back(named.name);
  const std::string bare(absl::StripPrefix(name, "%"));
  fail(caller, ": there is no value '", name, "'.",
       is_all_digits(bare) ? "" : did_you_mean(bare, names), " The graph has ", graph.types.size(),
       graph.types.size() == 1 ? " value" : " values",
       ", numbered from %0 as 'plait dump' shows them.");
}

}  // namespace plait::internal
