#include "plait/tests/support/graphs.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "plait/graph/diff/diff.h"
#include "plait/tests/support/closeness.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using internal::Attributes;
using internal::GraphData;
using internal::Node;
using internal::Op;
using internal::ValueId;

// Gives equal expressions equal numbers, across graphs.
class Numbering {
 public:
  explicit Numbering(Sameness sameness) : sameness_(sameness) {}

  std::vector<int64_t> of_outputs(const GraphData& graph) {
    std::vector<int64_t> numbers(graph.types.size());
    int64_t input = 0;
    for (const auto& [name, value] : graph.inputs) numbers[value] = --input;
    for (const Node& node : graph.nodes) {
      Expression expression{node.op, node.attributes.without("reason")};
      for (const ValueId operand : node.operands) expression.operands.push_back(numbers[operand]);
      for (const ValueId result : node.results) {
        numbers[result] = sameness_ == Sameness::exact ? number_of(expression)
                                                       : number_with_casts_last(expression);
        ++expression.result;
      }
    }
    std::vector<int64_t> outputs;
    for (const auto& [name, value] : graph.outputs) outputs.push_back(numbers[value]);
    return outputs;
  }

 private:
  struct Expression {
    Op op;
    Attributes attributes;
    std::vector<int64_t> operands = {};  // inputs are negative
    int result = 0;

    bool operator==(const Expression&) const = default;
  };

  int64_t number_of(const Expression& expression) {
    size_t hash = expression.attributes.hash() + static_cast<size_t>(expression.op);
    for (const int64_t operand : expression.operands) hash = hash * 31 + operand;
    std::vector<int64_t>& candidates = by_hash_[hash];
    for (const int64_t number : candidates) {
      if (expressions_[number] == expression) return number;
    }
    candidates.push_back(std::ssize(expressions_));
    expressions_.push_back(expression);
    return candidates.back();
  }

  // Numbers view(cast(x)) as cast(view(x)).
  int64_t number_with_casts_last(Expression expression) {
    if (info(expression.op).family != internal::Family::view || expression.operands.size() != 1) {
      return number_of(expression);
    }
    std::vector<Expression> casts;
    int64_t& operand = expression.operands[0];
    while (operand >= 0 && expressions_[operand].op == Op::cast) {
      casts.push_back(expressions_[operand]);
      operand = casts.back().operands[0];
    }
    int64_t number = number_of(expression);
    for (; !casts.empty(); casts.pop_back()) {
      casts.back().operands = {number};
      number = number_of(casts.back());
    }
    return number;
  }

  Sameness sameness_;
  std::vector<Expression> expressions_;
  std::unordered_map<size_t, std::vector<int64_t>> by_hash_;
};

}  // namespace

::testing::AssertionResult is_same_graph(const Graph& a, const Graph& b, Sameness sameness) {
  Numbering numbering(sameness);
  if (std::ranges::equal(a.inputs(), b.inputs(), {}, &NamedType::type, &NamedType::type) &&
      numbering.of_outputs(a.data()) == numbering.of_outputs(b.data())) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "these graphs differ:\n" << value_of(diff(a, b));
}

std::vector<Node> nodes_of(const Graph& graph, Op op) {
  const std::vector<bool> live = find_live_nodes(graph.data());
  std::vector<Node> nodes;
  for (size_t i = 0; i < live.size(); ++i) {
    if (live[i] && graph.data().nodes[i].op == op) nodes.push_back(graph.data().nodes[i]);
  }
  return nodes;
}

std::vector<DType> result_dtypes(const Graph& graph, Op op) {
  std::vector<DType> dtypes;
  for (const Node& node : nodes_of(graph, op)) {
    dtypes.push_back(graph.data().types[node.results[0]].dtype);
  }
  return dtypes;
}

DType narrowest_float(const Graph& graph) {
  DType narrowest = f64;
  const auto consider = [&](DType dtype) {
    if (epsilon_of(dtype) > epsilon_of(narrowest)) narrowest = dtype;
  };
  for (const TensorType& type : graph.data().types) consider(type.dtype);
  for (const Node& node : graph.data().nodes) {
    for (const auto& [name, value] : node.attributes) {
      if (const Graph* subgraph = std::get_if<Graph>(&value)) consider(narrowest_float(*subgraph));
    }
  }
  return narrowest;
}

}  // namespace plait::test
