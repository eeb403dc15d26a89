#include "plait/debug/checks/node_walker.h"

#include <unordered_map>
#include <utility>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/named_sizes.h"
#include "plait/rewrite/passes/excerpt.h"

namespace plait::internal {
namespace {

constexpr size_t kStretchNodes = 64;
constexpr int64_t kStretchBytes = int64_t{1} << 30;

}  // namespace

void check_inputs(const char* caller, const Graph& graph, const Arrays& inputs) {
  require_fixed_sizes(caller, graph.data());
  const std::vector<NamedType> wanted = graph.inputs();
  if (inputs.size() != wanted.size()) {
    fail(caller, ": the graph has ", wanted.size(), " input(s), but ", inputs.size(),
         " are given.");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].type() != wanted[i].type) {
      fail(caller, ": the input '", wanted[i].name, "' must be ", to_string(wanted[i].type),
           ", but is ", to_string(inputs[i].type()), ".");
    }
  }
}

Arrays host_inputs(const char* caller, const Graph& graph, Arrays inputs) {
  check_inputs(caller, graph, inputs);
  for (Array& input : inputs) input = on_host(input);
  return inputs;
}

Program compile_without_donation(const Graph& graph, CompileOptions options) {
  options.donate.clear();
  absl::StatusOr<Program> program = compile(graph, options);
  if (absl::IsResourceExhausted(program.status()) && std::exchange(options.memory_budget, 0) > 0)
    program = compile(graph, options);
  return value_or_throw(std::move(program));
}

Arrays run_to_host(const Program& program, const Arrays& inputs) {
  Arrays outputs = value_or_throw(program.run(inputs));
  throw_if_error(synchronize(program.device()));
  for (Array& output : outputs) output = on_host(output);
  return outputs;
}

Arrays run_to_host(const Graph& graph, const Arrays& inputs, const CompileOptions& options) {
  return run_to_host(compile_without_donation(graph, options), inputs);
}

Arrays values_at(const Graph& graph, const Arrays& inputs, const ValueIds& values,
                 const CompileOptions& options) {
  ValueIds computed = values;
  std::erase_if(computed, [&](ValueId value) { return value < std::ssize(inputs); });
  const Arrays results = computed.empty()
                             ? Arrays()
                             : run_to_host(with_outputs(graph.data(), computed), inputs, options);
  Arrays arrays;
  auto next = results.begin();
  for (const ValueId value : values)
    arrays.push_back(value < std::ssize(inputs) ? inputs[value] : *next++);
  return arrays;
}

NodeWalker::NodeWalker(Graph graph, const Arrays& inputs, CompileOptions options)
    : graph_(std::move(graph)),
      options_(std::move(options)),
      values_(inputs.begin(), inputs.end()),
      reads_left_(graph_.data().types.size()) {
  const GraphData& data = graph_.data();
  values_.resize(data.types.size());
  const std::vector<bool> live = find_live_nodes(data);
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    nodes_.push_back(&data.nodes[id]);
    for (const ValueId operand : data.nodes[id].operands) ++reads_left_[operand];
  }
}

void NodeWalker::run_stretch() {
  const GraphData& graph = graph_.data();
  GraphData stretch;
  std::unordered_map<ValueId, ValueId> renamed;
  Arrays inputs;
  ValueIds outputs;
  for (int64_t bytes = 0; computed_ < nodes_.size() && stretch.nodes.size() < kStretchNodes &&
                          bytes < kStretchBytes;) {
    const Node& node = *nodes_[computed_++];
    if (node.op == Op::constant) {
      values_[node.results[0]] = node.attributes.array("value");
      continue;
    }
    Node copy = node;
    copy.provenance.forward = kNoNode;
    for (ValueId& operand : copy.operands) {
      if (!renamed.contains(operand)) {
        renamed[operand] = stretch.add_input(absl::StrCat("v", operand), graph.types[operand]);
        inputs.push_back(values_[operand].value());
      }
      operand = renamed[operand];
    }
    const ValueIds& results = stretch.add_node(std::move(copy)).results;
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId value = outputs.emplace_back(node.results[i]);
      renamed[value] = results[i];
      stretch.outputs.push_back({absl::StrCat("v", value), results[i]});
      bytes += graph.types[value].num_bytes();
    }
  }
  if (outputs.empty()) return;
  const Arrays arrays =
      run_to_host(Graph(without_dead_nodes(std::move(stretch))), inputs, options_);
  for (size_t i = 0; i < outputs.size(); ++i) values_[outputs[i]] = arrays[i];
}

std::optional<NodeValues> NodeWalker::next() {
  if (visited_ == nodes_.size()) return std::nullopt;
  if (visited_ == computed_) run_stretch();
  NodeValues step{nodes_[visited_++]};
  for (const ValueId operand : step.node->operands) {
    step.operands.push_back(values_[operand].value());
    if (--reads_left_[operand] == 0) values_[operand].reset();
  }
  for (const ValueId result : step.node->results) {
    step.results.push_back(values_[result].value());
    if (reads_left_[result] == 0) values_[result].reset();
  }
  return step;
}

}  // namespace plait::internal
