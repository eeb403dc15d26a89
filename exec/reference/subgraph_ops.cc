// Calls, branches and loops, by interpreting their graphs.
#include <cstring>

#include "plait/exec/reference/collective_ops.h"
#include "plait/exec/reference/evaluation.h"
#include "plait/graph/core/buffer.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

using Arrays = std::vector<Array>;

bool is_true(const Node& control, const Array& predicate) {
  const bool holds = value_or_throw(predicate.to_vector<int64_t>())[0] != 0;
  check_ranks_agree(control, holds);
  return holds;
}

Array element_of(const Array& sequence, int64_t position) {
  Array element = allocate_host_array({sequence.dtype(), without(sequence.shape(), {0})});
  const int64_t size = element.type().num_bytes();
  if (size > 0) {
    std::memcpy(data_of(element), static_cast<const char*>(data_of(sequence)) + position * size,
                size);
  }
  return element;
}

void set_element(const Array& sequence, int64_t position, const Array& element) {
  const int64_t size = element.type().num_bytes();
  if (size > 0) {
    std::memcpy(static_cast<char*>(data_of(sequence)) + position * size, data_of(element), size);
  }
}

Arrays evaluate_scan(const Attributes& scan, const Arrays& operands, const Types& results) {
  auto [carries, shared, sequences] = loop_operands(scan, operands);
  Arrays stacked;
  for (size_t i = carries.size(); i < results.size(); ++i) {
    stacked.push_back(allocate_host_array(results[i]));
  }
  const int64_t length = scan.integer("length");
  for (int64_t step = 0; step < length; ++step) {
    const int64_t position = scan.flag("reverse") ? length - 1 - step : step;
    Arrays inputs = chained(carries, shared);
    for (const Array& sequence : sequences) inputs.push_back(element_of(sequence, position));
    Cursor<Array> outputs(evaluate_graph(subgraph_of(scan), inputs));
    carries = outputs.next(carries.size());
    const Arrays elements = outputs.rest();
    for (size_t i = 0; i < stacked.size(); ++i) set_element(stacked[i], position, elements[i]);
  }
  return chained(carries, stacked);
}

Arrays evaluate_while_loop(const Node& node, const Arrays& operands) {
  const Attributes& loop = node.attributes;
  auto [carries, shared, none] = loop_operands(loop, operands);
  while (
      is_true(node, evaluate_graph(subgraph_of(loop, "condition"), chained(carries, shared))[0])) {
    carries = evaluate_graph(subgraph_of(loop), chained(carries, shared));
  }
  return carries;
}

}  // namespace

Arrays evaluate_subgraph_op(const Node& node, const Arrays& operands, const Types& results) {
  switch (node.op) {
    case Op::barrier:
      return operands;
    case Op::cond:
      return evaluate_graph(
          subgraph_of(node.attributes, is_true(node, operands[0]) ? "if_true" : "if_false"),
          {operands.begin() + 1, operands.end()});
    case Op::scan:
      return evaluate_scan(node.attributes, operands, results);
    case Op::while_loop:
      return evaluate_while_loop(node, operands);
    default:
      return evaluate_graph(subgraph_of(node.attributes), operands);
  }
}

}  // namespace plait::internal
