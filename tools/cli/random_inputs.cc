#include "plait/tools/cli/random_inputs.h"

#include <algorithm>
#include <random>

#include "plait/graph/core/buffer.h"
#include "plait/graph/core/element.h"

namespace plait::internal::cli {
namespace {

using Limits = std::vector<int64_t>;

void lower(int64_t& limit, int64_t other) { limit = std::min(limit, other); }

// What the op itself demands of its operands that are indices.
int64_t own_limit(const GraphData& graph, const Node& node) {
  const auto shape = [&](size_t operand) { return graph.types[node.operands[operand]].shape; };
  switch (node.op) {
    case Op::check_index:
      return node.attributes.integer("size");
    case Op::gather:
    case Op::scatter_add:
      return shape(0)[node.attributes.integer("axis")];
    case Op::cross_entropy:
    case Op::nll_loss:
      return shape(0).back();
    case Op::cross_entropy_backward:
      return shape(1).back();
    default:
      return kNoIndexLimit;
  }
}

Limits limits_of_inputs(const GraphData& graph, const Limits& of_outputs);

void pass_through_subgraphs(const Node& node, Limits& limits) {
  Limits of_results;
  for (const ValueId result : node.results) of_results.push_back(limits[result]);
  for (const char* name : {"body", "if_true", "if_false", "condition"}) {
    if (node.attributes.find(name) == nullptr) continue;
    const bool gives_results = std::string_view(name) != "condition";
    const Limits inner =
        limits_of_inputs(node.attributes.graph(name).data(), gives_results ? of_results : Limits());
    const size_t first = node.operands.size() - inner.size();  // past a cond's flag
    for (size_t i = 0; i < inner.size(); ++i) lower(limits[node.operands[first + i]], inner[i]);
  }
}

Limits limits_of_inputs(const GraphData& graph, const Limits& of_outputs) {
  Limits limits(graph.types.size(), kNoIndexLimit);
  for (size_t i = 0; i < of_outputs.size(); ++i)
    lower(limits[graph.outputs[i].value], of_outputs[i]);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const OpInfo& op = info(node->op);
    pass_through_subgraphs(*node, limits);
    for (size_t i = 0; i < node->operands.size(); ++i) {
      const ValueId operand = node->operands[i];
      if (!is_integer(graph.types[operand].dtype)) continue;
      if (node->op == Op::barrier) {
        lower(limits[operand], limits[node->results[i]]);
      } else if (node->op == Op::check_index || !op.is_data(i)) {
        lower(limits[operand], own_limit(graph, *node));
      }
      if (node->op == Op::check_index ||
          (op.is_data(i) && op.family != Family::control && op.family != Family::call)) {
        lower(limits[operand], limits[node->results[0]]);
      }
    }
  }
  limits.resize(graph.inputs.size());
  return limits;
}

uint64_t count_of_values(DType dtype, int64_t index_limit) {
  if (dtype == boolean) return 2;
  if (index_limit == kNoIndexLimit && !is_unsigned(dtype)) return 10;
  const int64_t value_bits = 8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1);
  return std::clamp<uint64_t>(index_limit, 1, uint64_t{1} << value_bits);
}

}  // namespace

std::vector<int64_t> find_index_limits(const GraphData& graph) {
  return limits_of_inputs(graph, {});
}

Array random_input(const NamedType& input, int64_t index_limit, uint64_t seed) {
  std::vector<uint32_t> words = {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
  for (const char byte : input.name) words.push_back(static_cast<uint8_t>(byte));
  // The standard fixes these two, unlike its distributions.
  std::seed_seq seeds(words.begin(), words.end());
  std::mt19937_64 bits(seeds);

  const DType dtype = input.type.dtype;
  const uint64_t choices = is_float(dtype) ? 0 : count_of_values(dtype, index_limit);
  Array array = allocate_host_array(input.type);
  void* data = data_of(array);
  for (int64_t i = 0, count = input.type.num_elements(); i < count; ++i) {
    write_element(data, dtype, i,
                  choices == 0 ? Scalar(static_cast<double>(bits() >> 11) * 0x1p-52 - 1)
                               : Scalar(bits() % choices));
  }
  return array;
}

}  // namespace plait::internal::cli
