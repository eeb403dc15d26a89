#include "plait/trace/subgraph.h"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "plait/graph/core/element.h"
#include "plait/graph/type_rules/subgraph.h"
#include "plait/trace/branch_types.h"
#include "plait/trace/casting.h"
#include "plait/trace/replayer.h"

namespace plait::internal {
namespace {

thread_local int open_subgraphs = 0;

struct Subgraph {
  GraphData graph;  // its inputs are the function's own, then the closures
  Tensors closures;
};

Origin origin_for_subgraph() {
  Origin origin = Trace::current().origin().value();
  origin.provenance.forward = kNoNode;  // That is a node of the outer graph.
  return origin;
}

Subgraph capture_subgraph(const Types& inputs, const Body& body) {
  Trace& outer = Trace::current();
  if (open_subgraphs == kMaxGraphDepth) {
    outer.fail_here(
        "subgraphs nest more than ", kMaxGraphDepth, " deep.\nDoes a branch or a rule ",
        "call the function that it is part of? A rule is given that function's result.");
  }
  ++open_subgraphs;
  const absl::Cleanup close = [] { --open_subgraphs; };
  Origin origin = origin_for_subgraph();
  Trace trace(Trace::Kind::nested);
  trace.origin() = std::move(origin);
  trace.settings().name_scope = outer.settings().name_scope;
  Tensors tensors;
  for (const TensorType& type : inputs) {
    tensors.push_back(trace.add_input(absl::StrCat("in", tensors.size()), type));
  }
  const Tensors results = body(tensors);
  GraphData graph = trace.finish(results, numbered_names("out", results.size()));
  return {std::move(graph), trace.captured()};
}

std::pair<uint64_t, ValueId> identity_of(const Tensor& tensor) {
  const Proxy& proxy = Trace::proxy_of(tensor);
  return {proxy.trace, proxy.value};
}

Tensors closures_of_both(const Subgraph& a, const Subgraph& b) {
  std::set<std::pair<uint64_t, ValueId>> seen;
  Tensors closures;
  for (const Tensor& closure : chained(a.closures, b.closures)) {
    if (seen.insert(identity_of(closure)).second) closures.push_back(closure);
  }
  return closures;
}

// The graph with inputs for all of `closures` after the first `position` of its own.
Graph with_closures(Subgraph subgraph, const Tensors& closures, size_t position) {
  GraphData& graph = subgraph.graph;
  std::vector<NamedValue> inputs = graph.inputs;
  const size_t own = inputs.size() - subgraph.closures.size();
  std::map<std::pair<uint64_t, ValueId>, ValueId> used;
  for (size_t i = own; i < inputs.size(); ++i) {
    used[identity_of(subgraph.closures[i - own])] = inputs[i].value;
  }
  std::vector<NamedValue> added;
  for (const Tensor& closure : closures) {
    const auto entry = used.find(identity_of(closure));
    added.push_back({absl::StrCat("closure", added.size()),
                     entry != used.end() ? entry->second : graph.add_input("", closure.type())});
  }
  inputs.resize(own);
  inputs.insert(inputs.begin() + static_cast<int64_t>(position), added.begin(), added.end());
  graph.inputs = std::move(inputs);
  const Flags all(graph.nodes.size(), true);
  return Graph(compacted(std::move(graph), all));
}

// With the first tensors in the float types of `types`.
Tensors cast_to(Tensors tensors, const Types& types) {
  for (size_t i = 0; i < std::min(tensors.size(), types.size()); ++i) {
    if (!is_float(tensors[i].dtype()) || !is_float(types[i].dtype)) continue;
    tensors[i] = Trace::current().cast_if_needed(tensors[i], types[i].dtype, kRuleCast);
  }
  return tensors;
}

Body giving(const Types& types, const Body& body) {
  return [&body, types](const Tensors& inputs) { return cast_to(body(inputs), types); };
}

Types output_types(const GraphData& graph) {
  Types types;
  for (const NamedValue& output : graph.outputs) types.push_back(graph.types[output.value]);
  return types;
}

// Whether an autocast scope, a disabled one included, decides the node that is being recorded.
bool is_under_scope() {
  Trace& trace = Trace::current();
  return trace.settings().autocast != nullptr && !trace.origin().value().pinned;
}

Tensors append_call(Op op, Subgraph body, const Tensors& arguments, Attributes attributes) {
  if (body.graph.outputs.empty()) return {};
  attributes.set("body", Graph(std::move(body.graph)));
  return Trace::current().append(op, chained(arguments, body.closures), std::move(attributes));
}

Tensors record_classed_composite(const GraphData& body, const Tensors& operands,
                                 Attributes attributes) {
  const Types traced = Cursor(body.types).next(body.inputs.size());
  const Tensors cast = cast_by_class(operands, traced, cast_class_of(attributes).value());
  Subgraph recorded = capture_subgraph(types_of(cast), [&](const Tensors& inputs) {
    Trace::current().settings().autocast =
        std::make_shared<const AutocastOptions>(AutocastOptions{.enabled = false});
    return replay_graph(body, inputs);
  });
  return append_call(Op::composite, std::move(recorded), cast, std::move(attributes));
}

// The subgraph `name` of `node`, with `closures` among its inputs from `position` on.
Body replaying(const Node& node, const char* name, const Tensors& closures, size_t position) {
  return [&node, name, closures, position](const Tensors& inputs) {
    Cursor<Tensor> own(inputs);
    const Tensors before = own.next(position);
    return replay_graph(subgraph_of(node.attributes, name), chained(before, closures, own.rest()));
  };
}

Tensors record_loop_again(const Node& node, const Tensors& operands) {
  const LoopOperands<Tensor> loop = loop_operands(node.attributes, operands);
  const Body step = replaying(node, "body", loop.shared, loop.carries.size());
  if (node.op == Op::while_loop) {
    return record_while_loop(replaying(node, "condition", loop.shared, loop.carries.size()), step,
                             loop.carries);
  }
  return record_scan(step, loop.carries, loop.sequences, node.attributes.integer("length"),
                     node.attributes.flag("reverse"));
}

Tensors record_call_again(const Node& node, const Tensors& operands) {
  if (node.op == Op::custom_vjp || node.op == Op::custom_jvp) {
    Cursor<Tensor> list(operands);
    const Tensors arguments = list.next(node.attributes.integer("arguments"));
    const Tensors closures = list.rest();
    return record_custom(node.op, replaying(node, "body", closures, arguments.size()),
                         replaying(node, "rule", closures, arguments.size()), arguments);
  }
  if (cast_class_of(node.attributes) && is_under_scope()) {
    return record_classed_composite(subgraph_of(node.attributes), operands, node.attributes);
  }
  return record_call(node.op, replaying(node, "body", {}, 0), operands, node.attributes);
}

}  // namespace

Tensors cast_by_class(Tensors operands, const Types& traced, CastClass cast_class) {
  if (!is_under_scope()) return operands;
  Trace& trace = Trace::current();
  const AutocastOptions& scope = *trace.settings().autocast;
  const auto is_castable = [](DType dtype) { return accumulator_type(dtype) == f32; };
  DataOperands data;
  for (const Tensor& operand : operands) {
    if (is_castable(operand.dtype())) data.tensors.push_back(operand.dtype());
  }
  OpInfo op = info(Op::composite);
  op.cast_class = cast_class;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!scope.enabled || !is_castable(operands[i].dtype())) continue;
    const DType dtype = autocast_type(op, data, {}, scope, trace.place(), traced[i].dtype);
    operands[i] = trace.cast_if_needed(operands[i], dtype, kAutocastCast);
  }
  return operands;
}

Tensors record_cond(const Tensor& predicate, const Branch& if_true, const Branch& if_false) {
  Subgraph yes = capture_subgraph({}, [&](const Tensors&) { return if_true(); });
  Subgraph no = capture_subgraph({}, [&](const Tensors&) { return if_false(); });
  if (yes.graph.outputs.empty() && no.graph.outputs.empty()) return {};
  const Origin origin = origin_for_subgraph();
  promote_outputs(yes.graph, no.graph,
                  {.pinned = origin.pinned || is_under_scope(), .provenance = origin.provenance});
  const Tensors closures = closures_of_both(yes, no);
  return Trace::current().append(Op::cond, chained(Tensors{predicate}, closures),
                                 {{"if_false", with_closures(std::move(no), closures, 0)},
                                  {"if_true", with_closures(std::move(yes), closures, 0)}});
}

Tensors record_scan(const Body& step, const Tensors& initial, const Tensors& sequences,
                    int64_t length, bool reverse) {
  const Types carries = types_of(initial);
  Types elements = types_of(sequences);
  for (TensorType& element : elements) element.shape = without(element.shape, {0});
  Subgraph body = capture_subgraph(chained(carries, elements), giving(carries, step));
  if (body.graph.outputs.empty()) return {};
  const Tensors shared = body.closures;
  return Trace::current().append(Op::scan, chained(initial, shared, sequences),
                                 {{"body", with_closures(std::move(body), shared, initial.size())},
                                  {"carries", std::ssize(initial)},
                                  {"length", length},
                                  {"reverse", reverse},
                                  {"shared", std::ssize(shared)}});
}

Tensors record_while_loop(const Body& condition, const Body& step, const Tensors& initial) {
  const Types carries = types_of(initial);
  Subgraph verdict = capture_subgraph(carries, condition);
  Subgraph body = capture_subgraph(carries, giving(carries, step));
  if (body.graph.outputs.empty()) return {};
  const Tensors shared = closures_of_both(verdict, body);
  return Trace::current().append(
      Op::while_loop, chained(initial, shared),
      {{"body", with_closures(std::move(body), shared, initial.size())},
       {"carries", std::ssize(initial)},
       {"condition", with_closures(std::move(verdict), shared, initial.size())}});
}

Tensors record_call(Op op, const Body& body, const Tensors& arguments, Attributes attributes) {
  if (!cast_class_of(attributes) || !is_under_scope()) {
    return append_call(op, capture_subgraph(types_of(arguments), body), arguments,
                       std::move(attributes));
  }
  // The closures are operands to be cast too, and only a first pass can find them.
  const Subgraph plain = capture_subgraph(types_of(arguments), [&](const Tensors& inputs) {
    Trace::current().settings().autocast = nullptr;
    return body(inputs);
  });
  return record_classed_composite(plain.graph, chained(arguments, plain.closures),
                                  std::move(attributes));
}

Tensors record_custom(Op op, const Body& body, const Body& rule, const Tensors& arguments) {
  const Types inputs = types_of(arguments);
  Subgraph function = capture_subgraph(inputs, body);
  const Types results = output_types(function.graph);
  if (results.empty()) return {};
  const bool is_backward = op == Op::custom_vjp;
  Subgraph derivative = capture_subgraph(chained(inputs, results, is_backward ? results : inputs),
                                         giving(is_backward ? inputs : results, rule));
  const Tensors closures = closures_of_both(function, derivative);
  return Trace::current().append(
      op, chained(arguments, closures),
      {{"arguments", std::ssize(arguments)},
       {"body", with_closures(std::move(function), closures, arguments.size())},
       {"rule", with_closures(std::move(derivative), closures, arguments.size())}});
}

Tensors record_subgraphs_again(const Node& node, const Types& traced, const Tensors& operands) {
  Trace& trace = Trace::current();
  if (types_of(operands) == traced && !is_under_scope() && trace.settings().name_scope.empty()) {
    return trace.append(node.op, operands, node.attributes);
  }
  if (info(node.op).family == Family::call) return record_call_again(node, operands);
  if (node.op != Op::cond) return record_loop_again(node, operands);
  const Tensors inputs(operands.begin() + 1, operands.end());
  GraphData if_true = subgraph_of(node.attributes, "if_true");
  GraphData if_false = subgraph_of(node.attributes, "if_false");
  undo_promotion(if_true, if_false);
  return record_cond(
      operands[0], [&] { return replay_graph(if_true, inputs); },
      [&] { return replay_graph(if_false, inputs); });
}

UsersTurn::UsersTurn()
    : trace_(&Trace::current()), saved_(std::exchange(trace_->origin(), std::nullopt)) {}

UsersTurn::~UsersTurn() { trace_->origin() = std::move(saved_); }

std::vector<const char*> body_names(Op op) {
  if (op == Op::cond) return {"if_true", "if_false"};
  if (holds_subgraphs(op)) return {"body"};
  return {};
}

bool holds_subgraphs(Op op) {
  const Family family = info(op).family;
  return family == Family::call || (family == Family::control && op != Op::barrier);
}

Types types_of(const Tensors& tensors) {
  Types types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

std::vector<std::string> numbered_names(const char* prefix, size_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (size_t i = 0; i < count; ++i) names.push_back(absl::StrCat(prefix, i));
  return names;
}

}  // namespace plait::internal
