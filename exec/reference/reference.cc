#include "plait/exec/reference/reference.h"

#include <optional>
#include <utility>

#include "plait/exec/reference/collective_ops.h"
#include "plait/exec/reference/evaluation.h"
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/core/interrupt.h"
#include "plait/graph/named_sizes.h"
#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/trace/custom_registry.h"

namespace plait::internal {
namespace {

std::vector<Array> evaluate_as(Op reported_op, const GraphData& graph, const Node& node,
                               const std::vector<Array>& operands);

// If `graph` is the decomposition of a `composite`, errors name that, since the user knows it.
std::vector<Array> interpret(const GraphData& graph, const std::vector<Array>& inputs,
                             std::optional<Op> composite = std::nullopt) {
  const std::vector<bool> live = find_live_nodes(graph);
  std::vector<int> reads_left(graph.types.size());
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    for (const ValueId operand : graph.nodes[id].operands) ++reads_left[operand];
  }
  for (const NamedValue& output : graph.outputs) ++reads_left[output.value];

  std::vector<std::optional<Array>> values(graph.types.size());
  const auto define = [&](ValueId id, const Array& value) {
    if (reads_left[id] > 0) values[id] = value;
  };
  const auto read = [&](ValueId id) {
    Array value = values[id].value();
    if (--reads_left[id] == 0) values[id].reset();
    return value;
  };

  for (size_t i = 0; i < inputs.size(); ++i) define(graph.inputs[i].value, on_host(inputs[i]));
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph.nodes[id];
    std::vector<Array> operands;
    poll_interrupt();
    for (const ValueId operand : node.operands) operands.push_back(read(operand));
    const std::vector<Array> results =
        evaluate_as(composite.value_or(node.op), graph, node, operands);
    for (size_t i = 0; i < results.size(); ++i) define(node.results[i], results[i]);
  }
  // Copies, because the caller may write to them.
  std::vector<Array> outputs;
  for (const NamedValue& output : graph.outputs)
    outputs.push_back(copy_to_host(read(output.value)));
  return outputs;
}

// Runs the decomposition in f64, so that each result is rounded once.
std::vector<Array> evaluate_decomposition(const Node& node, std::vector<Array> operands,
                                          const Types& types) {
  Types wide;
  for (Array& operand : operands) {
    if (is_float(operand.dtype())) {
      operand = rounded(widened<double>(operand), {f64, operand.shape()});
    }
    wide.push_back(operand.type());
  }
  std::vector<Array> results = interpret(decomposition_graph(node, "", wide), operands, node.op);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].type() != types[i]) results[i] = rounded(widened<double>(results[i]), types[i]);
  }
  return results;
}

std::vector<Array> evaluate_custom_call(const Node& node, const std::vector<Array>& operands,
                                        const Types& types) {
  const BoundCustomOp op = custom_op_of(node);
  const CustomSignature signature = signature_of(node.attributes, types);
  op.check_runs(signature, Device::Kind::reference);
  std::vector<Array> results;
  for (const TensorType& type : signature.results) results.push_back(allocate_host_array(type));
  std::vector<void*> arguments;
  for (const Array& array : chained(operands, results)) arguments.push_back(data_of(array));
  op.run(op->cpu, signature, arguments);
  return results;
}

// So that a missing op is an error at compile, as on the other devices.
void check_custom_calls(const GraphData& graph) {
  const std::vector<bool> live = find_live_nodes(graph);
  for (size_t id = 0; id < live.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!live[id]) continue;
    if (node.op == Op::custom_call) {
      custom_op_of(node).check_runs(signature_of(node.attributes, graph.types_of(node.operands)),
                                    Device::Kind::reference);
    }
    for (const auto& [name, value] : node.attributes) {
      const Graph* subgraph = std::get_if<Graph>(&value);
      if (subgraph != nullptr && name != "rule") check_custom_calls(subgraph->data());
    }
  }
}

std::vector<Array> evaluate_as(Op reported_op, const GraphData& graph, const Node& node,
                               const std::vector<Array>& operands) {
  const Types types = graph.types_of(node.results);
  const Family family = info(node.op).family;
  if (family == Family::call || family == Family::control) {
    return evaluate_subgraph_op(node, operands, types);
  }
  if (family == Family::collective) return evaluate_collective(node, operands, types);
  if (family == Family::linalg) return evaluate_linalg(node, operands, types);
  if (family == Family::custom)
    return evaluate_custom_call(node, operands, graph.types_of(node.operands));
  const Evaluator evaluate = evaluator_of(node.op);
  if (evaluate == nullptr) return evaluate_decomposition(node, operands, types);
  if (types[0].num_elements() == 0) return {allocate_host_array(types[0])};
  return {evaluate({node, node.attributes, operands, types[0], reported_op})};
}

class ReferenceExecutable final : public Executable {
 public:
  explicit ReferenceExecutable(Graph graph) : graph_(std::move(graph)) {
    check_custom_calls(graph_.data());
  }

  std::vector<Array> run(const std::vector<Array>& inputs) override {
    return interpret(graph_.data(), inputs);
  }

 private:
  Graph graph_;
};

}  // namespace

int64_t Evaluation::checked(int64_t index, int64_t size) const {
  if (index >= 0 && index < size) return index;
  if (attributes.find("message") != nullptr) {
    fail_with(absl::StatusCode::kOutOfRange, location_prefix(node.provenance),
              attributes.text("message"));
  }
  fail_with(absl::StatusCode::kOutOfRange, location_prefix(node.provenance), info(reported_op).name,
            ": an index must be in [0, ", size, "), but is ", index, ".");
}

template <class T>
std::vector<T> widened(const Array& array) {
  return value_or_throw(array.to_vector<T>());
}

template <class T>
Array rounded(const std::vector<T>& values, const TensorType& type) {
  Array array = allocate_host_array(type);
  if (std::ssize(values) != type.num_elements()) fail_internal("a result has the wrong size.");
  void* const data = data_of(array);
  for (int64_t i = 0; i < std::ssize(values); ++i) write_element(data, type.dtype, i, values[i]);
  return array;
}

template Reals widened(const Array&);
template Ints widened(const Array&);
template Array rounded(const Reals&, const TensorType&);
template Array rounded(const Ints&, const TensorType&);

Array filled(const TensorType& type, Scalar value) {
  Array array = allocate_host_array(type);
  void* data = data_of(array);
  const int64_t count = type.num_elements();
  for (int64_t i = 0; i < count; ++i) write_element(data, type.dtype, i, value);
  return array;
}

Ints broadcast_strides(const Shape& shape, size_t rank) {
  Ints strides = row_major_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return joined(Ints(rank - shape.size(), 0), strides);
}

std::vector<Array> evaluate_graph(const GraphData& graph, const std::vector<Array>& inputs) {
  return interpret(graph, inputs);
}

std::vector<Array> evaluate_node(const GraphData& graph, const Node& node,
                                 const std::vector<Array>& operands) {
  return evaluate_as(node.op, graph, node, operands);
}

std::unique_ptr<Executable> make_reference_executable(const Graph& graph) {
  require_fixed_sizes("the reference", graph.data());
  return std::make_unique<ReferenceExecutable>(graph);
}

}  // namespace plait::internal
