// One rank's part of the ops that hold graphs.
#include <algorithm>
#include <optional>

#include "plait/rewrite/sharding/accumulation.h"
#include "plait/rewrite/sharding/partition.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

Placements placements_of(const PlacedValues& values) {
  Placements placements;
  for (const Placed& value : values) placements.push_back(value.placement);
  return placements;
}

PlacedValues with_placements(const Tensors& tensors, const Placements& placements) {
  PlacedValues values;
  for (size_t i = 0; i < tensors.size(); ++i) values.push_back({tensors[i], placements.at(i)});
  return values;
}

// `values` as a subgraph sees them, whose inputs are `tensors`.
PlacedValues seen_as(PlacedValues values, const Tensors& tensors) {
  for (size_t i = 0; i < values.size(); ++i) values[i].tensor = tensors.at(i);
  return values;
}

PlacedValues all_settled(PlacedValues values, const Ranks& ranks) {
  for (Placed& value : values) value = settled(value, ranks);
  return values;
}

// How `partition` would place the outputs. It records nothing in the current trace, and reads no
// tensor of `inputs`.
PlacedValues rehearse(const GraphData& graph, PlacedValues inputs, const Ranks& ranks) {
  Rehearsals::key_type key = {&graph, {}};
  for (const Placed& input : inputs) {
    const auto& [kind, cut] = input.placement;
    key.second.insert(key.second.end(),
                      {static_cast<int64_t>(kind), cut.axis, cut.outer, input.is_zero ? 1 : 0});
  }
  if (const auto known = ranks.rehearsals->find(key); known != ranks.rehearsals->end()) {
    return known->second;
  }
  Origin origin = Trace::current().origin().value();
  origin.provenance.forward = kNoNode;
  Trace scratch(Trace::Kind::root);
  scratch.origin() = origin;
  for (size_t i = 0; i < inputs.size(); ++i) {
    TensorType type = graph.types[graph.inputs[i].value];
    const Placement& placement = inputs[i].placement;
    if (placement.is_sharded()) type.shape = local_shape(type.shape, placement.cut, ranks);
    inputs[i].tensor = scratch.add_input(graph.inputs[i].name, type);
  }
  const Ranks lenient = {.count = ranks.count, .rehearsals = ranks.rehearsals};
  return (*ranks.rehearsals)[key] = partition(graph, inputs, lenient);
}

PlacedValues partition_call(const Node& node, const PlacedValues& operands, const Ranks& ranks) {
  Placements placements;
  const auto body = [&](const Tensors& inputs) {
    const PlacedValues outputs =
        partition(subgraph_of(node.attributes), seen_as(operands, inputs), ranks);
    placements = placements_of(outputs);
    return tensors_of(outputs);
  };
  const Tensors results = record_call(node.op, body, tensors_of(operands), node.attributes);
  return with_placements(results, placements);
}

// A tangent or a cotangent is placed as its value is.
PlacedValues partition_custom(const Node& node, const PlacedValues& operands, const Ranks& ranks) {
  Cursor<Placed> list(all_settled(operands, ranks));
  const PlacedValues arguments = list.next(node.attributes.integer("arguments"));
  const PlacedValues closures = list.rest();
  const Placements of_arguments = placements_of(arguments);
  Placements of_results;
  const auto body = [&](const Tensors& own) {
    const PlacedValues inputs = chained(with_placements(own, of_arguments), closures);
    const PlacedValues outputs =
        all_settled(partition(subgraph_of(node.attributes), inputs, ranks), ranks);
    of_results = placements_of(outputs);
    return tensors_of(outputs);
  };
  const auto rule = [&](const Tensors& tensors) {
    const bool is_backward = node.op == Op::custom_vjp;
    Cursor<Placed> own(with_placements(
        tensors, chained(of_arguments, of_results, is_backward ? of_results : of_arguments)));
    const PlacedValues primals = own.next(arguments.size());
    return tensors_of(partition(subgraph_of(node.attributes, "rule"),
                                chained(primals, closures, own.rest()), ranks,
                                is_backward ? of_arguments : of_results));
  };
  const Tensors results = record_custom(node.op, body, rule, tensors_of(arguments));
  return with_placements(results, of_results);
}

Placement placement_for_both(const Placed& a, const Placed& b) {
  if (a.placement.is_sharded()) return a.placement;
  if (b.placement.is_sharded()) return b.placement;
  const bool has_terms = a.has_terms() && b.has_terms() && !(a.is_zero && b.is_zero);
  return has_terms ? Placement::partial() : Placement();
}

// The predicate is a scalar and so whole: all ranks take the same branch.
PlacedValues partition_cond(const Node& node, const PlacedValues& operands, const Ranks& ranks) {
  const GraphData& if_true = subgraph_of(node.attributes, "if_true");
  const GraphData& if_false = subgraph_of(node.attributes, "if_false");
  const PlacedValues inputs = all_settled({operands.begin() + 1, operands.end()}, ranks);
  const PlacedValues first = rehearse(if_true, inputs, ranks);
  const PlacedValues second = rehearse(if_false, inputs, ranks);
  Placements placements;
  for (size_t i = 0; i < first.size(); ++i) {
    placements.push_back(placement_for_both(first[i], second[i]));
  }
  const Tensors results = record_cond(
      operands[0].tensor, [&] { return tensors_of(partition(if_true, inputs, ranks, placements)); },
      [&] { return tensors_of(partition(if_false, inputs, ranks, placements)); });
  return with_placements(results, placements);
}

// A carry is sharded if it is so after some step. One that only collects terms stays partial, so
// that it is summed once, after the loop.
Placements carry_placements(const GraphData& body, const PlacedValues& initial,
                            const PlacedValues& other_inputs, const Ranks& ranks) {
  Placements carries;
  for (const Placed& carry : initial) {
    carries.push_back(carry.placement.is_sharded() ? carry.placement : Placement());
  }
  const auto revise_until_stable = [&](const auto& revise) {
    for (Placements before; before != carries;) {
      before = carries;
      const PlacedValues next = rehearse(
          body, chained(with_placements(Tensors(carries.size()), carries), other_inputs), ranks);
      for (size_t i = 0; i < carries.size(); ++i) revise(carries[i], next[i].placement);
    }
  };
  revise_until_stable([](Placement& carry, const Placement& next) {
    if (carry.is_whole() && next.is_sharded()) carry = next;
  });
  for (size_t i = 0; i < carries.size(); ++i) {
    const bool may_collect =
        carries[i].is_whole() && initial[i].has_terms() && initial[i].tensor.dtype() != boolean;
    if (may_collect) carries[i] = Placement::partial();
  }
  if (std::ranges::none_of(carries, &Placement::is_partial)) return carries;
  revise_until_stable([](Placement& carry, const Placement& next) {
    if (carry.is_partial() && !next.is_partial()) carry = {};
  });
  return carries;
}

Tensors all_placed_as(const PlacedValues& values, const Placements& wanted, const Ranks& ranks) {
  Tensors tensors;
  for (size_t i = 0; i < values.size(); ++i) {
    tensors.push_back(placed_as(values[i], wanted[i], ranks).tensor);
  }
  return tensors;
}

PlacedValues partition_while_loop(const Node& node, const PlacedValues& operands,
                                  const Ranks& ranks) {
  const LoopOperands<Placed> loop = loop_operands(node.attributes, operands);
  const PlacedValues shared = all_settled(loop.shared, ranks);
  const Placements carries =
      carry_placements(subgraph_of(node.attributes), loop.carries, shared, ranks);
  const auto apply = [&](const char* name, const Tensors& own, const Placements& wanted) {
    return tensors_of(partition(subgraph_of(node.attributes, name),
                                chained(with_placements(own, carries), shared), ranks, wanted));
  };
  return with_placements(
      record_while_loop([&](const Tensors& own) { return apply("condition", own, Placements(1)); },
                        [&](const Tensors& own) { return apply("body", own, carries); },
                        all_placed_as(loop.carries, carries, ranks)),
      carries);
}

// A scan over the batch, as of a vmap in chunks: each rank takes its own steps.
PlacedValues share_out_steps(const Node& node, const LoopOperands<Placed>& loop, Cut cut,
                             const Ranks& ranks) {
  const GraphData& body = subgraph_of(node.attributes);
  Tensors operands;
  for (const Placed& carry : loop.carries) {
    const TensorType& type = body.types[body.inputs[operands.size()].value];
    operands.push_back(carry.has_terms() ? carry.tensor : zeros(type.shape, type.dtype));
  }
  for (const Placed& value : loop.shared) {
    operands.push_back(own_copy_of(placed_as(value, {}, ranks), ranks));
  }
  for (const Placed& sequence : loop.sequences) {
    operands.push_back(placed_as(sequence, Placement::sharded(cut), ranks).tensor);
  }
  const int64_t length = Dim(node.attributes.integer("length")) / ranks.count;
  PlacedValues results;
  for (const Tensor& result :
       Trace::current().append(Op::scan, operands, node.attributes.with("length", length))) {
    const size_t i = results.size();
    const bool is_carry = i < loop.carries.size();
    results.push_back({result, is_carry ? Placement::partial() : Placement::sharded(cut)});
    if (!is_carry || loop.carries[i].has_terms()) continue;
    const Tensor initial = placed_as(loop.carries[i], {}, ranks).tensor;
    results[i] = {record(Op::add, {initial, settled(results[i], ranks).tensor})};
  }
  return results;
}

PlacedValues partition_scan(const Node& node, const PlacedValues& operands, const Ranks& ranks) {
  const GraphData& body = subgraph_of(node.attributes);
  LoopOperands<Placed> loop = loop_operands(node.attributes, operands);
  const auto is_cut_between_steps = [](const Placed& sequence) {
    return sequence.placement.is_sharded() && sequence.placement.cut.axis == 0;
  };
  const auto over_batch = std::ranges::find_if(loop.sequences, is_cut_between_steps);
  if (over_batch != loop.sequences.end() && only_accumulates(body, loop.carries.size())) {
    return share_out_steps(node, loop, over_batch->placement.cut, ranks);
  }

  const PlacedValues shared = all_settled(loop.shared, ranks);
  Placements elements;
  for (Placed& sequence : loop.sequences) {
    if (!sequence.placement.is_sharded() || is_cut_between_steps(sequence)) {
      sequence = placed_as(sequence, {}, ranks);
    }
    elements.push_back(sequence.placement);
    if (elements.back().is_sharded()) --elements.back().cut.axis;
  }
  const Placements carries =
      carry_placements(body, loop.carries,
                       chained(shared, with_placements(Tensors(elements.size()), elements)), ranks);
  Placements placements;
  const auto step = [&](const Tensors& tensors) {
    Cursor<Placed> own(with_placements(tensors, chained(carries, elements)));
    const PlacedValues before = own.next(carries.size());
    const PlacedValues outputs =
        partition(body, chained(before, shared, own.rest()), ranks, carries);
    placements = placements_of(outputs);
    return tensors_of(outputs);
  };
  const Tensors results =
      record_scan(step, all_placed_as(loop.carries, carries, ranks), tensors_of(loop.sequences),
                  node.attributes.integer("length"), node.attributes.flag("reverse"));
  for (size_t i = carries.size(); i < placements.size(); ++i) {
    if (placements[i].is_sharded()) ++placements[i].cut.axis;
  }
  return with_placements(results, placements);
}

}  // namespace

PlacedValues partition_subgraph_op(const Node& node, const PlacedValues& operands,
                                   const Ranks& ranks) {
  switch (node.op) {
    case Op::barrier:
      return seen_as(operands, Trace::current().append(Op::barrier, tensors_of(operands), {}));
    case Op::cond:
      return partition_cond(node, operands, ranks);
    case Op::scan:
      return partition_scan(node, operands, ranks);
    case Op::while_loop:
      return partition_while_loop(node, operands, ranks);
    case Op::custom_vjp:
    case Op::custom_jvp:
      return partition_custom(node, operands, ranks);
    default:
      return partition_call(node, operands, ranks);
  }
}

}  // namespace plait::internal
