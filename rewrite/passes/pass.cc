#include "plait/rewrite/passes/pass.h"

#include <algorithm>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "plait/rewrite/passes/reported_replacement.h"

namespace plait {
namespace internal {
namespace {

thread_local PassReport* open_report = nullptr;

// A built-in rewrite lists itself among the graph's transforms, and keeps the roles. A user's
// function that captures a new graph has neither.
Graph with_pass_listed(const Graph& before, const Graph& after, const std::string& pass) {
  const std::vector<std::string>& applied = before.data().transforms;
  const auto [missing, added] = std::ranges::mismatch(applied, after.data().transforms);
  if (missing == applied.end() && added != after.data().transforms.end()) return after;
  GraphData data = after.data();
  if (data.roles.empty()) data.inherit_from(before.data());
  data.transforms = applied;
  data.transforms.push_back(pass);
  return Graph(std::move(data));
}

NodeReplacer replacer_from(const NodeRule& rule, const Graph& graph) {
  return [&rule, graph, views = GraphView(graph).nodes()](NodeId id, const Replayer& earlier) {
    const Node& node = graph.data().nodes[id];
    Tensors tensors = rule(views[id], earlier.tensors_of(node.operands));
    return tensors.empty() ? Replacement{} : Replacement{node.results, std::move(tensors)};
  };
}

}  // namespace

void add_to_report(const PassReport& part) {
  if (open_report == nullptr) {
    for (const std::string& warning : part.warnings)
      std::cerr << "plait: warning: " << warning << '\n';
    return;
  }
  if (part.matches) open_report->matches = open_report->matches.value_or(0) + *part.matches;
  std::ranges::copy(part.warnings, std::back_inserter(open_report->warnings));
}

Tensors rewrite_flat(const TransformCall& call, const FlatFunction& fn,
                     const FlatArguments& arguments, const Pass& pass) {
  const Call user(call.name, call.location);
  const InnerGraph inner =
      capture_inner(call, Nesting::derivative, fn, argument_types(call, arguments));
  const Graph rewritten = value_or_throw(pass(inner.graph));
  const bool keeps_inputs = std::ranges::equal(rewritten.inputs(), inner.graph.inputs(), {},
                                               &NamedType::type, &NamedType::type);
  if (!keeps_inputs || rewritten.outputs().size() != inner.graph.outputs().size()) {
    user.fail("the pass '", pass.name(), "' changed the ",
              keeps_inputs ? "number of outputs" : "inputs",
              ", so its result cannot stand for the function.\nApply it to a captured graph.");
  }
  return replay_inner(call, rewritten, arguments.leaves.values, inner.closures);
}

}  // namespace internal

absl::StatusOr<Graph> Pass::operator()(const Graph& graph, PassReport* report) const {
  return internal::guarded([&] {
    if (name_.empty() || !function_) internal::fail("a pass needs a name and a function.");
    PassReport own = {name_};
    const Graph result = [&] {
      const absl::Cleanup close = [outer = std::exchange(internal::open_report, &own)] {
        internal::open_report = outer;
      };
      return internal::value_or_throw(function_(graph));
    }();
    if (report == nullptr || internal::open_report != nullptr) internal::add_to_report(own);
    if (report != nullptr) *report = std::move(own);
    if (const absl::Status status = verify(result); !status.ok()) {
      if (absl::IsResourceExhausted(status)) internal::throw_if_error(status);
      internal::fail("the pass '", name_, "' made a malformed graph: ", status.message());
    }
    return internal::with_pass_listed(graph, result, name_);
  });
}

Pass node_pass(const std::string& name, NodeRule rule) {
  return {name, [name, rule = std::move(rule)](const Graph& graph) {
            if (!rule) internal::fail("the pass '", name, "' has no rule.");
            return internal::replace_and_report(graph, name, [&](const Graph& part) {
              return internal::replacer_from(rule, part);
            });
          }};
}

}  // namespace plait
