#include "plait/debug/profile.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "plait/debug/checks/node_walker.h"
#include "plait/graph/flops.h"
#include "plait/trace/capture.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// In a fused step, a byte that a node would move alone weighs as much as these of a matmul.
constexpr double kFlopsForAByte = 20;

struct NumberedNode {
  Provenance provenance;
  NodeId top;
  double work;
};

// A plan knows only the lines of its ops. So each node gets a line of its own: its place in
// `nodes`.
GraphData numbered(GraphData graph, NodeId top, std::vector<NumberedNode>& nodes) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    const NodeId holder = top == kNoNode ? id : top;
    double work = 1 + contraction_flops(graph, node) / kFlopsForAByte;
    for (const ValueId result : node.results)
      work += static_cast<double>(graph.types[result].num_bytes());
    nodes.push_back({node.provenance, holder, work});
    node.provenance = {.line = static_cast<int32_t>(nodes.size())};
    for (const auto& [name, value] : Attributes(node.attributes)) {
      if (const Graph* inner = std::get_if<Graph>(&value)) {
        node.attributes.set(name, Graph(numbered(inner->data(), holder, nodes)));
      }
    }
  }
  return graph;
}

// So that the same part of all layers adds up.
std::string without_numbers(const std::string& scope) {
  std::vector<std::string> levels = absl::StrSplit(scope, '/');
  for (std::string& level : levels) {
    const size_t length = level.find_last_not_of("0123456789") + 1;
    // "fc1" and "fc2" are different layers, where "block/1" and "block_2" are not.
    if (length < level.size() && (length == 0 || !absl::ascii_isalpha(level[length - 1]))) {
      level = level.substr(0, length) + "*";
    }
  }
  return absl::StrJoin(levels, "/");
}

void share_out(StepTime& step, const std::vector<NumberedNode>& all, RunProfile& profile) {
  std::vector<const NumberedNode*> nodes;
  double work = 0;
  for (const int32_t line : step.lines) {
    if (line > 0) work += nodes.emplace_back(&all.at(line - 1))->work;
  }
  if (nodes.empty()) return;
  step.label =
      location_prefix(std::ranges::max(nodes, {}, &NumberedNode::work)->provenance) + step.label;
  for (const NumberedNode* node : nodes) {
    const double time = step.microseconds * node->work / work;
    const Provenance& place = node->provenance;
    profile.by_node[node->top] += time;
    if (!place.file.empty()) profile.by_line[absl::StrCat(place.file, ":", place.line)] += time;
    for (const std::string& scope : enclosing_scopes(without_numbers(place.scope)))
      profile.by_scope[scope] += time;
  }
}

// A scope that holds only one other says nothing.
void drop_wrappers(std::map<std::string, double>& by_scope) {
  for (const auto& [scope, time] : std::map(by_scope)) {
    const std::vector<std::string> around = enclosing_scopes(scope);
    if (around.size() > 1 && by_scope.contains(around[1]) && by_scope[around[1]] == time)
      by_scope.erase(around[1]);
  }
}

template <class Fn>
double microseconds_of(const Fn& fn, const TensorType& type, const CompileOptions& options) {
  // Zeros would draw less power, and so run at a higher clock.
  const auto fill = [&](Tensor key) { return random_normal(key, type.shape, type.dtype); };
  const Program random =
      compile_without_donation(value_or_throw(capture(fill, make_key(0))), options);
  return time_runs(compile_without_donation(value_or_throw(capture(fn, type)), options),
                   value_or_throw(random.run({make_key(0)})));
}

// A data sheet would not do for a CPU, nor for a card that has no named target.
Limits measure_limits(const std::vector<StepTime>& steps, CompileOptions options) {
  options.fuse = true;
  const bool is_gpu = options.device.kind == Device::Kind::cuda;
  const TensorType stream = {f32, {is_gpu ? 1 << 26 : 1 << 24}};
  Limits limits = {2 * static_cast<double>(stream.num_bytes()) /
                   microseconds_of([](Tensor x) { return -x; }, stream, options)};
  const int64_t side = is_gpu ? 4096 : 1024;
  for (const StepTime& step : steps) {
    if (step.flops == 0 || limits.flops.contains(step.dtype)) continue;
    limits.flops[step.dtype] =
        2 * static_cast<double>(side * side * side) /
        microseconds_of([](Tensor x) { return matmul(x, x); }, {step.dtype, {side, side}}, options);
  }
  return limits;
}

}  // namespace

RunProfile profile_run(const Graph& graph, const std::vector<Array>& inputs,
                       const CompileOptions& options) {
  check_inputs("profile", graph, inputs);
  // First, so that an error of the run has its true line.
  RunProfile profile = {.device = options.device,
                        .microseconds = time_runs(compile_without_donation(graph, options), inputs),
                        .by_node = std::vector<double>(graph.num_nodes())};
  std::vector<NumberedNode> nodes;
  profile.steps = profile_steps(Graph(numbered(graph.data(), kNoNode, nodes)), options, inputs);
  for (StepTime& step : profile.steps) share_out(step, nodes, profile);
  drop_wrappers(profile.by_scope);
  // A device that the graph has filled may have no room for that.
  profile.limits =
      guarded([&] { return measure_limits(profile.steps, options); }).value_or(Limits());
  return profile;
}

}  // namespace plait::internal
