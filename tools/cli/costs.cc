#include "plait/tools/cli/costs.h"

#include <cmath>

#include "plait/graph/fft_form.h"
#include "plait/graph/flops.h"
#include "plait/rewrite/autodiff/derived_graph.h"

namespace plait::internal::cli {
namespace {

double elements_of(const TensorType& type) { return static_cast<double>(type.num_elements()); }

Work total_of(const Costs& costs) {
  Work total;
  for (const auto& [dtype, work] : costs.by_dtype) {
    total.product_flops += work.product_flops;
    total.other_flops += work.other_flops;
  }
  return total;
}

void add(Costs& sum, const Costs& part, double times = 1) {
  sum.has_while_loop |= part.has_while_loop;
  for (const auto& [dtype, work] : part.by_dtype) {
    Work& total = sum.by_dtype[dtype];
    total.product_flops += times * work.product_flops;
    total.other_flops += times * work.other_flops;
    total.bytes_read += times * work.bytes_read;
    total.bytes_written += times * work.bytes_written;
  }
}

Work arithmetic_of(const GraphData& graph, const Node& node, const Types& operands) {
  switch (info(node.op).family) {
    case Family::contraction:
      return {.product_flops = contraction_flops(graph, node)};
    case Family::composite:
      return total_of(count_costs(decomposition_graph(node, "decompose", operands)));
    case Family::spectral: {
      const auto points = product(fft_form(operands[0].shape, node.attributes).lengths);
      return {.other_flops = 2.5 * elements_of(operands[0]) * std::log2(points)};
    }
    case Family::reduction:
      return {.other_flops = elements_of(operands[0])};
    case Family::elementwise:
      return {.other_flops = node.op == Op::cast ? 0 : elements_of(graph.types[node.results[0]])};
    default:
      return {.other_flops = node.op == Op::scatter_add ? elements_of(operands[2]) : 0};
  }
}

void add_plain_node(Costs& costs, const GraphData& graph, const Node& node) {
  const Types operands = graph.types_of(node.operands);
  const Types results = graph.types_of(node.results);
  for (const TensorType& type : operands) {
    costs.by_dtype[type.dtype].bytes_read += static_cast<double>(type.num_bytes());
  }
  for (const TensorType& type : results) {
    costs.by_dtype[type.dtype].bytes_written += static_cast<double>(type.num_bytes());
  }
  const Work arithmetic = arithmetic_of(graph, node, operands);
  Work& work = costs.by_dtype[operands[node.op == Op::where ? 1 : 0].dtype];
  work.product_flops += arithmetic.product_flops;
  work.other_flops += arithmetic.other_flops;
}

void add_node_with_graphs(Costs& costs, const Node& node) {
  const auto costs_of = [&](const char* name) {
    return count_costs(node.attributes.graph(name).data());
  };
  if (node.op == Op::cond) {
    const auto flops = [](const Costs& branch) {
      const Work total = total_of(branch);
      return total.product_flops + total.other_flops;
    };
    const Costs if_true = costs_of("if_true");
    const Costs if_false = costs_of("if_false");
    add(costs, flops(if_true) >= flops(if_false) ? if_true : if_false);
  } else if (node.op == Op::scan) {
    add(costs, costs_of("body"), static_cast<double>(node.attributes.integer("length")));
  } else if (node.attributes.find("body") != nullptr) {
    add(costs, costs_of("body"));
  }
  if (node.op == Op::while_loop) {
    add(costs, costs_of("condition"));
    costs.has_while_loop = true;
  }
}

}  // namespace

Costs count_costs(const GraphData& graph) {
  const std::vector<bool> live = find_live_nodes(graph);
  Costs costs;
  for (size_t id = 0; id < live.size(); ++id) {
    const Node& node = graph.nodes[id];
    const Family family = info(node.op).family;
    if (!live[id] || family == Family::source || family == Family::view) continue;
    if (family == Family::call || family == Family::control) {
      add_node_with_graphs(costs, node);
    } else {
      add_plain_node(costs, graph, node);
    }
  }
  return costs;
}

std::map<std::string, int64_t> count_ops(const GraphData& graph) {
  std::map<std::string, int64_t> counts;
  for (std::vector<const GraphData*> pending = {&graph}; !pending.empty();) {
    const GraphData& next = *pending.back();
    pending.pop_back();
    for (const Node& node : next.nodes) {
      ++counts[info(node.op).name];
      for (const auto& [name, value] : node.attributes) {
        if (const Graph* subgraph = std::get_if<Graph>(&value))
          pending.push_back(&subgraph->data());
      }
    }
  }
  return counts;
}

}  // namespace plait::internal::cli
