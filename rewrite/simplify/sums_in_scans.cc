#include "plait/rewrite/simplify/sums_in_scans.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "plait/graph/core/element.h"
#include "plait/rewrite/subgraphs/graph_edits.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

// Bounds the search from each sum, which keeps the pass linear.
constexpr size_t kLongestPath = 16;
// A running sum's error grows with its length, unlike that of a reduction kernel's tree.
constexpr int64_t kMostStepsInF32 = 1024;

// A node that reads only the one before it, and numbers.
struct Step : Node {
  ValueId input = 0;
  std::map<ValueId, Attributes> numbers = {};  // of the scalar `full`s among its operands
};

using Path = std::vector<Step>;  // first to last

// What a sum gets from one part of a concat, or from each step of a scan.
struct Term {
  ValueId source = 0;
  NodeId scan = kNoNode;  // that stacks `source`
  Path path = {};         // from the part or the step's result to what is summed
  Ints axes = {};         // of the sum
};

// `size` neighbouring elements along one axis of a value, with all along the others.
struct Slab {
  int64_t axis;
  int64_t size;
};

// The same elements after a reshape, if they are a slab still.
std::optional<Slab> reshaped(Slab slab, const Shape& from, const Shape& to) {
  const int64_t common = std::gcd(slab.size, from[slab.axis]);
  const int64_t parts = from[slab.axis] / common;
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (product(head(to, axis)) == product(head(from, slab.axis)) && to[axis] % parts == 0) {
      return Slab{axis, to[axis] / parts * (slab.size / common)};
    }
  }
  return std::nullopt;
}

class SumFinder {
 public:
  explicit SumFinder(const GraphData& graph) : graph_(graph), producers_(find_producers(graph)) {}

  // Empty unless some term is a scan's.
  std::vector<Term> terms_of(const Node& sum) const {
    ValueId source = sum.operands[0];
    const Path outer = path_to(source);
    const Node* concat = producer(source);
    std::vector<std::optional<Term>> terms;
    if (concat == nullptr || concat->op != Op::concat) {
      terms.push_back(scan_term(source, outer, sum));
    } else {
      for (const ValueId part : concat->operands) {
        ValueId start = part;
        const Path inner = path_to(start);
        const std::optional<Term> steps =
            scan_term(start, chained(inner, Path{Step{*concat}}, outer), sum);
        const int64_t axis = concat->attributes.integer("axis");
        const auto whole = follow({part}, {axis, graph_.types[part].shape[axis]}, outer, sum);
        terms.push_back(whole && steps ? steps : whole);
      }
    }
    std::vector<Term> found = without_gaps(terms);
    const auto is_scans = [](const Term& term) { return term.scan != kNoNode; };
    if (found.size() < terms.size() || std::ranges::none_of(found, is_scans)) found.clear();
    return found;
  }

 private:
  const Node* producer(ValueId value) const {
    return producers_[value] == kNoNode ? nullptr : &graph_.nodes[producers_[value]];
  }

  // The node that gives `value`, if it may be on a path.
  std::optional<Step> step_to(ValueId value) const {
    const Node* node = producer(value);
    if (node == nullptr) return std::nullopt;
    const Family family = info(node->op).family;
    if (node->op != Op::reshape && node->op != Op::transpose && family != Family::reduction &&
        family != Family::elementwise) {
      return std::nullopt;
    }
    Step step = {*node};
    std::set<ValueId> tensors;
    for (const ValueId operand : node->operands) {
      const Node* source = producer(operand);
      if (source != nullptr && source->op == Op::full && graph_.types[operand].rank() == 0) {
        step.numbers[operand] = source->attributes;
      } else {
        tensors.insert(step.input = operand);
      }
    }
    return tensors.size() == 1 ? std::optional(std::move(step)) : std::nullopt;
  }

  // Moves `value` to the path's start.
  Path path_to(ValueId& value) const {
    Path path;
    for (auto step = step_to(value); step && path.size() < kLongestPath; step = step_to(value)) {
      value = step->input;
      path.insert(path.begin(), *step);
    }
    return path;
  }

  std::optional<Term> scan_term(ValueId source, const Path& path, const Node& sum) const {
    const Node* scan = producer(source);
    if (scan == nullptr || scan->op != Op::scan ||
        source < scan->results[0] + scan->attributes.integer("carries")) {
      return std::nullopt;
    }
    Shape step = graph_.types[source].shape;
    step[0] = 1;
    const Step with_axis = {{.op = Op::reshape,
                             .operands = {source},
                             .attributes = {{"shape", step}},
                             .provenance = sum.provenance},
                            source};
    return follow({source, producers_[source], {with_axis}}, {0, 1}, path, sum);
  }

  // Extends `term` by what `path` does to a slab, which the sum must then cut across.
  std::optional<Term> follow(Term term, Slab slab, const Path& path, const Node& sum) const {
    for (Step node : path) {
      const Shape& from = graph_.types[node.input].shape;
      Shape to = graph_.types[node.results[0]].shape;
      if (node.op == Op::concat) {
        if (node.attributes.integer("axis") != slab.axis) return std::nullopt;
        continue;
      }
      if (node.op == Op::reshape) {
        const std::optional<Slab> moved = reshaped(slab, from, to);
        if (!moved) return std::nullopt;
        slab = *moved;
        to[slab.axis] = slab.size;
        node.attributes.set("shape", to);
      } else if (node.op == Op::transpose) {
        slab.axis = inverse_permutation(node.attributes.ints("permutation"))[slab.axis];
      } else if (info(node.op).family == Family::reduction) {
        const Ints& axes = node.attributes.ints("axes");
        if (contains(axes, slab.axis)) return std::nullopt;
        slab.axis -= std::ranges::count_if(axes, [&](int64_t axis) { return axis < slab.axis; });
      }
      term.path.push_back(std::move(node));
    }
    term.axes = sum.attributes.ints("axes");
    return contains(term.axes, slab.axis) ? std::optional(std::move(term)) : std::nullopt;
  }

  const GraphData& graph_;
  std::vector<NodeId> producers_;
};

using TermsBySum = std::map<NodeId, std::vector<Term>>;

// Where something else reads the stacked result, one sum at the end is cheaper than one a step.
void drop_sums_of_kept_results(const GraphData& graph, TermsBySum& sums) {
  Flags needed(graph.types.size());
  for (const NamedValue& output : graph.outputs) needed[output.value] = true;
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (const auto sum = sums.find(id); sum != sums.end()) {
      for (const Term& term : sum->second) {
        if (term.scan == kNoNode) needed[term.source] = true;
      }
    } else if (node.op == Op::scan ||
               std::ranges::any_of(node.results, [&](ValueId value) { return needed[value]; })) {
      for (const ValueId operand : node.operands) needed[operand] = true;
    }
  }
  std::erase_if(sums, [&](const auto& sum) {
    return std::ranges::any_of(
        sum.second, [&](const Term& term) { return term.scan != kNoNode && needed[term.source]; });
  });
}

ValueId add(GraphData& graph, const Node& like, Op op, ValueIds operands, Attributes attributes) {
  Node node = {.op = op,
               .operands = std::move(operands),
               .attributes = std::move(attributes),
               .provenance = like.provenance};
  node.provenance.forward = kNoNode;
  return graph.add_node(std::move(node)).results[0];
}

ValueId add_cast(GraphData& graph, const Node& like, ValueId value, DType dtype) {
  return add(graph, like, Op::cast, {value},
             {{"dtype", dtype}, {"reason", std::string(kRuleCast)}});
}

// `total` plus the term, for the slab `value`.
ValueId add_term(GraphData& graph, const Node& sum, ValueId total, const Term& term,
                 ValueId value) {
  for (const Step& step : term.path) {
    ValueIds operands;
    for (const ValueId operand : step.operands) {
      operands.push_back(
          operand == step.input ? value : add(graph, step, Op::full, {}, step.numbers.at(operand)));
    }
    value = add(graph, step, step.op, std::move(operands), step.attributes);
  }
  const DType dtype = graph.types[total].dtype;
  value = add_cast(graph, sum, value, accumulator_type(graph.types[value].dtype));
  value = add(graph, sum, Op::sum, {value}, {{"axes", term.axes}});
  return add(graph, sum, Op::add, {total, add_cast(graph, sum, value, dtype)}, {});
}

// A further carry of a scan.
struct RunningSum {
  Node sum;
  Term term;
  ValueId result;  // of the scan
};

// Adds the carries' initial values to `graph`.
void add_carries(GraphData& graph, Node& scan, const std::vector<RunningSum>& sums) {
  GraphData body = subgraph_of(scan.attributes);
  const ValueIds results = scan.results;
  const std::vector<NamedValue> outputs = body.outputs;
  int64_t position = scan.attributes.integer("carries");
  for (const auto& [sum, term, result] : sums) {
    const TensorType type = graph.types[result];
    const ValueId zeros =
        add(graph, sum, Op::full, {},
            {{"dtype", type.dtype}, {"shape", type.shape}, {"value", to_attribute(0)}});
    scan.operands.insert(scan.operands.begin() + position, zeros);
    scan.results.insert(scan.results.begin() + position, result);
    const ValueId total = body.add_input("", type);
    std::rotate(body.inputs.begin() + position, body.inputs.end() - 1, body.inputs.end());
    const ValueId step = outputs[term.source - results[0]].value;
    body.outputs.insert(body.outputs.begin() + position,
                        {"", add_term(body, sum, total, term, step)});
    ++position;
  }
  renumber_names(body);
  scan.attributes.set("body", Graph(without_dead_nodes(std::move(body))));
  scan.attributes.set("carries", position);
}

DType running_type(const GraphData& graph, DType summed, const Term& term) {
  const bool is_long = graph.types[term.source].shape[0] > kMostStepsInF32;
  return is_float(summed) && is_long ? f64 : accumulator_type(summed);
}

// Defines the result of `sum` from its scans' running sums and its other terms.
void replace_sum(GraphData& graph, Node sum, const ValueIds& running,
                 const std::vector<Term>& terms) {
  ValueId total = running[0];
  for (size_t i = 1; i < running.size(); ++i) {
    const ValueId other = add_cast(graph, sum, running[i], graph.types[total].dtype);
    total = add(graph, sum, Op::add, {total, other}, {});
  }
  for (const Term& term : terms) {
    if (term.scan == kNoNode) total = add_term(graph, sum, total, term, term.source);
  }
  sum.op = Op::cast;
  sum.operands = {total};
  sum.attributes = {{"dtype", graph.types[sum.results[0]].dtype},
                    {"reason", std::string(kRuleCast)}};
  graph.nodes.push_back(std::move(sum));
}

}  // namespace

bool take_sums_in_scans(GraphData& graph) {
  if (std::ranges::count(graph.nodes, Op::scan, &Node::op) == 0) return false;
  TermsBySum sums;
  const SumFinder finder(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph.nodes[id].op != Op::sum) continue;
    if (auto terms = finder.terms_of(graph.nodes[id]); !terms.empty()) sums[id] = std::move(terms);
  }
  drop_sums_of_kept_results(graph, sums);
  if (sums.empty()) return false;

  std::map<NodeId, std::vector<RunningSum>> by_scan;
  std::map<NodeId, ValueIds> by_sum;
  for (const auto& [id, terms] : sums) {
    for (const Term& term : terms) {
      if (term.scan == kNoNode) continue;
      const auto [dtype, shape] = graph.types[graph.nodes[id].results[0]];
      const auto result = static_cast<ValueId>(graph.types.size());
      graph.types.push_back({running_type(graph, dtype, term), shape});
      by_scan[term.scan].push_back({graph.nodes[id], term, result});
      by_sum[id].push_back(result);
    }
  }
  rebuild_nodes(graph, [&](NodeId id, Node node) {
    if (by_scan.contains(id)) add_carries(graph, node, by_scan[id]);
    if (sums.contains(id)) {
      replace_sum(graph, std::move(node), by_sum[id], sums[id]);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  });
  graph = without_dead_nodes(std::move(graph));
  return true;
}

}  // namespace plait::internal
