#include "plait/debug/checks/subgraph_runs.h"

#include <algorithm>

#include "plait/graph/core/fail.h"
#include "plait/graph/io/safetensors.h"

namespace plait::internal {
namespace {

bool is_true(const Array& flag) { return bytes_of(flag)[0] != 0; }

Array element_of(const Array& sequence, int64_t index) {
  const TensorType type{sequence.dtype(), {sequence.shape().begin() + 1, sequence.shape().end()}};
  const std::string_view bytes =
      bytes_of(sequence).substr(index * type.num_bytes(), type.num_bytes());
  return value_or_throw(Array::from_bytes(type, bytes.data(), bytes.size()));
}

// Makes `inputs` those of a scan's iteration, but for the carries. False if there is no such one.
bool prepare_scan_iteration(const NodeValues& scan, int64_t iteration, Arrays& inputs) {
  const Attributes& attributes = scan.node->attributes;
  const int64_t length = attributes.integer("length");
  if (iteration >= length) return false;
  const int64_t index = attributes.flag("reverse") ? length - 1 - iteration : iteration;
  for (size_t i = attributes.integer("carries") + attributes.integer("shared"); i < inputs.size();
       ++i) {
    inputs[i] = element_of(scan.operands[i], index);
  }
  return true;
}

}  // namespace

std::string GraphRun::origin_of(ValueId value) const {
  return brief_origin(place_of(value)) + iterations;
}

GraphRun run_plainly(const char* caller, const Graph& graph, const Arrays& inputs,
                     const CompileOptions& options) {
  GraphRun run = {graph, host_inputs(caller, graph, inputs)};
  run.outputs = run_to_host(graph, run.inputs, options);
  return run;
}

std::optional<GraphRun> find_subgraph_run(const GraphRun& outer, const NodeValues& step,
                                          const CompileOptions& options,
                                          const std::function<bool(const GraphRun&)>& is_wanted) {
  const Node& node = *step.node;
  Arrays inputs = step.operands;
  const char* name = "body";
  if (node.op == Op::cond) {
    name = is_true(inputs[0]) ? "if_true" : "if_false";
    inputs.erase(inputs.begin());
  }
  if (node.attributes.find(name) == nullptr) return std::nullopt;
  GraphRun run{.graph = node.attributes.graph(name),
               .inputs = inputs,
               .prefix = absl::StrCat(outer.prefix, node.results[0], "/", name, "/"),
               .iterations = outer.iterations};
  const Program body = compile_without_donation(run.graph, options);
  if (node.op != Op::scan && node.op != Op::while_loop) {
    run.outputs = run_to_host(body, run.inputs);
    return is_wanted(run) ? std::optional(run) : std::nullopt;
  }

  std::optional<Program> condition;
  if (node.op == Op::while_loop) {
    condition = compile_without_donation(node.attributes.graph("condition"), options);
  }
  for (int64_t iteration = 0; condition ? is_true(run_to_host(*condition, run.inputs)[0])
                                        : prepare_scan_iteration(step, iteration, run.inputs);
       ++iteration) {
    run.outputs = run_to_host(body, run.inputs);
    run.iterations = absl::StrCat(" in iteration ", iteration, " of ",
                                  name_of(outer.place_of(node.results[0])), outer.iterations);
    if (is_wanted(run)) return run;
    std::copy_n(run.outputs.begin(), node.attributes.integer("carries"), run.inputs.begin());
  }
  return std::nullopt;
}

}  // namespace plait::internal
