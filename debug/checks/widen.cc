#include "plait/debug/checks/widen.h"

#include <algorithm>

#include "plait/trace/ops/shape.h"
#include "plait/trace/replayer.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// Of the nodes that one scan may unroll to, with those of the scans around it.
constexpr int64_t kMaxUnrolledNodes = 20'000;

class Widener {
 public:
  explicit Widener(const Widening& options) : options_(options) {}

  Tensors replay(const Graph& graph, Tensors inputs, const std::string& prefix = "",
                 NodeId top = kNoNode, int64_t repeats = 1) const {
    const GraphData& data = graph.data();
    for (Tensor& input : inputs) input = options_.widened(input);
    Replayer values(data, inputs);
    const std::vector<bool> live = find_live_nodes(data);
    for (NodeId id = 0; id < std::ssize(data.nodes); ++id) {
      if (!live[id]) continue;
      const Node& node = data.nodes[id];
      const Rewriting in_place_of(node);
      const WideNode site = {node, {graph, node.results[0], prefix}, top == kNoNode ? id : top};
      values.bind(id, results_of(site, values.tensors_of(node.operands), repeats));
    }
    return values.outputs();
  }

 private:
  Tensors results_of(const WideNode& site, const Tensors& operands, int64_t repeats) const {
    const Node& node = site.node;
    const auto body = [&](const Tensors& inputs, int64_t times) {
      return replay(node.attributes.graph("body"), inputs,
                    absl::StrCat(site.place.prefix, site.place.value, "/body/"), site.top,
                    repeats * times);
    };
    const bool has_rule = node.attributes.find("rule") != nullptr;
    if (info(node.op).family == Family::call && (options_.follows_values || !has_rule)) {
      return body(operands, 1);
    }
    if (node.op == Op::scan) {
      const int64_t length = node.attributes.integer("length");
      const int64_t size = std::max<int64_t>(node.attributes.graph("body").num_nodes(), 1);
      if (length > 0 && length <= kMaxUnrolledNodes / repeats / size) {
        return unrolled(node, operands,
                        [&](const Tensors& inputs) { return body(inputs, length); });
      }
    }
    const auto record = [&](const Tensors& given) { return record_wide(site, given); };
    return options_.around ? options_.around(site, operands, record) : record(operands);
  }

  static Tensors unrolled(const Node& scan, const Tensors& operands, const Body& step) {
    LoopOperands<Tensor> loop = loop_operands(scan.attributes, operands);
    const int64_t length = scan.attributes.integer("length");
    std::vector<Tensors> stacks(scan.results.size() - loop.carries.size(), Tensors(length));
    for (int64_t count = 0; count < length; ++count) {
      const int64_t index = scan.attributes.flag("reverse") ? length - 1 - count : count;
      Tensors inputs = chained(loop.carries, loop.shared);
      for (const Tensor& sequence : loop.sequences) inputs.push_back(select(sequence, 0, index));
      Cursor<Tensor> results(step(inputs));
      loop.carries = results.next(loop.carries.size());
      for (Tensors& parts : stacks) parts[index] = results.next(1)[0];
    }
    for (const Tensors& parts : stacks) loop.carries.push_back(stack(parts));
    return loop.carries;
  }

  Graph widened_graph(const Graph& graph) const {
    Trace trace(Trace::Kind::root);
    Tensors inputs;
    for (auto [name, type] : graph.inputs()) {
      type.dtype = wide_type(type.dtype);
      inputs.push_back(trace.add_input(name, type));
    }
    const Widening plainly = {options_.dtype, options_.follows_values};
    return Graph(trace.finish(plainly.replay(graph, inputs), names_of(graph.data().outputs)));
  }

  DType wide_type(DType dtype) const {
    return is_float(dtype) ? promote_types(dtype, options_.dtype) : dtype;
  }

  Tensors record_wide(const WideNode& site, Tensors operands) const {
    const Node& node = site.node;
    if (node.op == Op::tap || (node.op == Op::stop_gradient && options_.follows_values))
      return {operands[0]};
    if (node.op == Op::cast)
      return {kept_cast(operands[0], wide_type(node.attributes.dtype("dtype")))};
    Attributes attributes = node.attributes;
    if (node.op == Op::custom_call) {
      const Types types = site.place.graph.data().types_of(node.operands);
      for (size_t i = 0; i < types.size(); ++i)
        operands[i] = kept_cast(operands[i], types[i].dtype);
    } else {
      for (const auto& [name, value] : node.attributes) {
        if (const auto* dtype = std::get_if<DType>(&value)) attributes.set(name, wide_type(*dtype));
        if (const auto* graph = std::get_if<Graph>(&value))
          attributes.set(name, widened_graph(*graph));
      }
    }
    Tensors results = Trace::current().append(node.op, operands, attributes);
    for (Tensor& result : results) result = options_.widened(result);
    return results;
  }

  const Widening& options_;
};

}  // namespace

Tensor kept_cast(const Tensor& tensor, DType dtype) {
  return Trace::current().cast_if_needed(tensor, dtype, kUserCast);
}

Tensor Widening::widened(const Tensor& tensor) const {
  return is_float(tensor.dtype()) ? kept_cast(tensor, promote_types(tensor.dtype(), dtype))
                                  : tensor;
}

Tensors Widening::replay(const Graph& graph, Tensors inputs) const {
  const Rewriting for_the_inputs(Node{});
  return Widener(*this).replay(graph, std::move(inputs));
}

}  // namespace plait::internal
