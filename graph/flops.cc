#include "plait/graph/flops.h"

#include <algorithm>

namespace plait::internal {
namespace {

double count(const Ints& sizes) { return static_cast<double>(product(sizes)); }

// Each element of the output meets one filter, which is the weight's last axes. The two backward
// ops do the same multiplications.
double convolution_terms(const Shape& weight, const Shape& output, const Node& node) {
  return count(output) * count(tail(weight, std::ssize(node.attributes.ints("stride")) + 1));
}

// Of the scores and of the weighted values.
double attention_terms(const Shape& query, const Shape& value, const Node& node) {
  const auto queries = static_cast<double>(query[query.size() - 2]);
  const auto keys = static_cast<double>(value[value.size() - 2]);
  // The first queries see a triangle of the keys, and the others see all.
  const double side = node.attributes.flag("causal") ? std::min(queries, keys) : 0;
  const double pairs = side * (side + 1) / 2 + (queries - side) * keys;
  return count(head(query, std::ssize(query) - 2)) * pairs *
         static_cast<double>(query.back() + value.back());
}

}  // namespace

double contraction_flops(const GraphData& graph, const Node& node) {
  const auto operand = [&](size_t i) { return graph.types[node.operands[i]].shape; };
  const auto result = [&] { return graph.types[node.results[0]].shape; };
  switch (node.op) {
    case Op::dot_general:
    case Op::linear:
      return 2 * count(result()) * count(picked(operand(0), node.attributes.ints("lhs_contract")));
    case Op::convolution:
      return 2 * convolution_terms(operand(1), result(), node);
    case Op::convolution_backward_input:
    case Op::conv_transpose:
      return 2 * convolution_terms(operand(1), operand(0), node);
    case Op::convolution_backward_weight:
      return 2 * convolution_terms(result(), operand(1), node);
    case Op::attention:
      return 2 * attention_terms(operand(0), operand(2), node);
    case Op::attention_backward:
      return 4 * attention_terms(operand(1), operand(3), node);
    default:
      return 0;
  }
}

}  // namespace plait::internal
