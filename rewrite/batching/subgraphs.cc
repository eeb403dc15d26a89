#include "plait/rewrite/batching/subgraphs.h"
#include "plait/trace/ops/arguments.h"

#include "plait/rewrite/autodiff/subgraphs/dependence.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/branch_types.h"
#include "plait/trace/ops.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

Batch every_one_mapped(const Tensors& tensors, int64_t size) {
  return {tensors, Flags(tensors.size(), true), size};
}

// One of the two may be a number.
Tensor by_example(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  const int64_t rank = (if_true.number() ? if_false : if_true).tensor().rank();
  return where(reshape(condition, joined(condition.shape(), Ints(rank - 1, 1))), if_true, if_false);
}

Batch map_call(const Node& node, const Batch& operands) {
  Batch results;
  const auto body = [&](const Tensors& inputs) {
    results = replay_for_batch(subgraph_of(node.attributes),
                               {inputs, operands.is_mapped, operands.size, operands.is_real});
    return results.tensors;
  };
  const Tensors tensors = record_call(node.op, body, operands.tensors, node.attributes);
  return {tensors, results.is_mapped, operands.size};
}

// The rule sees one example at a time, so a shared argument's cotangent is summed after it.
Batch map_custom(const Node& node, const Batch& operands) {
  const int64_t count = node.attributes.integer("arguments");
  Cursor<Tensor> list(operands.tensors);
  const Tensors arguments = list.next(count);
  const Tensors closures = list.rest();
  const Flags mapped_arguments = Cursor(operands.is_mapped).next(count);
  const Flags mapped_results(node.results.size(), true);

  const auto body = [&](const Tensors& inputs) {
    return replay_for_batch(subgraph_of(node.attributes),
                            {chained(inputs, closures), operands.is_mapped, operands.size})
        .all_mapped();
  };
  const auto rule = [&](const Tensors& inputs) {
    const bool is_backward = node.op == Op::custom_vjp;
    Cursor<Tensor> own(inputs);
    const Tensors primals = own.next(count);
    const Flags is_mapped = chained(operands.is_mapped, mapped_results,
                                    is_backward ? mapped_results : mapped_arguments);
    Tensors outputs =
        replay_for_batch(subgraph_of(node.attributes, "rule"),
                         {chained(primals, closures, own.rest()), is_mapped, operands.size})
            .all_mapped();
    for (int64_t i = 0; is_backward && i < count; ++i) {
      // A rule need not give zeros for the zero cotangent of a stand-in.
      if (operands.is_real && is_float(primals[i].dtype())) {
        outputs[i] = by_example(*operands.is_real, outputs[i], 0);
      }
      if (mapped_arguments[i]) continue;
      outputs[i] = is_float(primals[i].dtype()) ? sum(outputs[i], 0) : zeros_like(primals[i]);
    }
    return outputs;
  };
  return every_one_mapped(record_custom(node.op, body, rule, arguments), operands.size);
}

// A branch or a step runs for all examples, also those that should not take it, and for which it
// may give NaNs, index out of range or never end. So these get the inputs of an example that does
// take it, of which there must be one. No derivative flows back from the copies.
Batch with_stand_ins(const Tensor& takes_it, Batch inputs) {
  const Tensor stand_in =
      amax(never_empty(where(takes_it, iota(inputs.size), 0), {0}, 0), 0, /*keep_axes=*/true);
  for (size_t i = 0; i < inputs.tensors.size(); ++i) {
    Tensor& x = inputs.tensors[i];
    if (inputs.is_mapped[i])
      x = by_example(takes_it, x, take(never_empty(stop_gradient(x), {0}, false), 0, stand_in));
  }
  inputs.is_real = inputs.is_real ? logical_and(*inputs.is_real, takes_it) : takes_it;
  return inputs;
}

Types batched_output_types(const GraphData& graph, int64_t size) {
  Types types;
  for (const NamedValue& output : graph.outputs) {
    const auto& [dtype, shape] = graph.types[output.value];
    types.push_back({dtype, inserted(shape, 0, size)});
  }
  return types;
}

// The outputs of `branch`, which mean nothing for the examples that do not take it.
Tensors branch_for(const Tensor& takes_it, const GraphData& branch, const Batch& inputs) {
  if (inputs.size == 0 || branch.outputs.empty())
    return replay_for_batch(branch, inputs).all_mapped();
  const auto run = [&] {
    return replay_for_batch(branch, with_stand_ins(takes_it, inputs)).all_mapped();
  };
  const auto skip = [&] {
    Tensors zeros;
    for (const TensorType& type : batched_output_types(branch, inputs.size)) {
      zeros.push_back(weak_zeros(type));
    }
    return zeros;
  };
  return record_cond(any(takes_it), run, skip);
}

// `where` promotes the branches' results as the cond did, so vmap commutes with autocast.
Tensors both_branches(const Tensor& predicate, GraphData if_true, GraphData if_false,
                      const Batch& inputs) {
  undo_promotion(if_true, if_false);
  const Flags is_zero_if_true = weak_outputs(if_true);
  Flags from_true = is_zero_if_true;
  from_true.flip();
  Flags from_false = weak_outputs(if_false);
  from_false.flip();
  from_false = either_set(from_false, is_zero_if_true);
  const auto outputs_of = [&](const Tensor& takes_it, const GraphData& branch, const Flags& which) {
    return at_flags(branch_for(takes_it, with_only_outputs(branch, which), inputs), which);
  };
  const auto or_zero = [](const std::optional<Tensor>& x) { return x ? Operand(*x) : Operand(0); };
  const auto first = outputs_of(predicate, if_true, from_true);
  const auto second = outputs_of(!predicate, if_false, from_false);
  Tensors results;
  for (size_t i = 0; i < first.size(); ++i) {
    results.push_back(by_example(predicate, or_zero(first[i]), or_zero(second[i])));
  }
  return results;
}

Batch map_cond(const Node& node, const Batch& operands) {
  const GraphData& if_true = subgraph_of(node.attributes, "if_true");
  const GraphData& if_false = subgraph_of(node.attributes, "if_false");
  const Tensor& predicate = operands.tensors[0];
  const Batch inputs = {{operands.tensors.begin() + 1, operands.tensors.end()},
                        {operands.is_mapped.begin() + 1, operands.is_mapped.end()},
                        operands.size,
                        operands.is_real};
  if (operands.is_mapped[0]) {
    return every_one_mapped(both_branches(predicate, if_true, if_false, inputs), operands.size);
  }
  const Flags is_mapped = either_set(reached_outputs(if_true, inputs.is_mapped, Flow::values),
                                     reached_outputs(if_false, inputs.is_mapped, Flow::values));
  const Tensors results = record_cond(
      predicate, [&] { return replay_for_batch(if_true, inputs).mapped_at(is_mapped); },
      [&] { return replay_for_batch(if_false, inputs).mapped_at(is_mapped); });
  return {results, is_mapped, operands.size};
}

// A loop's operands, with every carry mapped that is so in some step.
struct MappedLoop {
  MappedLoop(const Node& node, const Batch& operands)
      : is_mapped(reached_loop_inputs(node.attributes, operands.is_mapped, Flow::values)),
        mapped(loop_operands(node.attributes, is_mapped)),
        tensors(loop_operands(node.attributes, operands.mapped_at(is_mapped))),
        size(operands.size),
        is_real(operands.is_real) {}

  // From the carries and the elements.
  Batch step_inputs(const Tensors& own) const {
    Cursor<Tensor> list(own);
    const Tensors carries = list.next(tensors.carries.size());
    return {chained(carries, tensors.shared, list.rest()), is_mapped, size, is_real};
  }

  Flags is_mapped;
  LoopOperands<bool> mapped;
  LoopOperands<Tensor> tensors;
  int64_t size;
  std::optional<Tensor> is_real;
};

Batch map_scan(const Node& node, const Batch& operands) {
  const MappedLoop loop(node, operands);
  const Flags& mapped_carries = loop.mapped.carries;
  Tensors sequences = loop.tensors.sequences;
  for (size_t i = 0; i < sequences.size(); ++i) {
    if (loop.mapped.sequences[i]) sequences[i] = swap_axes(sequences[i], 0, 1);
  }
  Flags is_mapped;
  const auto step = [&](const Tensors& inputs) {
    const Batch outputs = replay_for_batch(subgraph_of(node.attributes), loop.step_inputs(inputs));
    is_mapped = outputs.is_mapped;
    return outputs.mapped_at(mapped_carries);
  };
  Tensors results = record_scan(step, loop.tensors.carries, sequences,
                                node.attributes.integer("length"), node.attributes.flag("reverse"));
  for (size_t i = 0; i < results.size(); ++i) {
    if (i < mapped_carries.size()) {
      is_mapped[i] = mapped_carries[i];
    } else if (is_mapped[i]) {
      results[i] = swap_axes(results[i], 0, 1);
    }
  }
  return {results, is_mapped, operands.size};
}

// With a mapped condition it runs until all examples have finished. Those that have keep their
// carries.
Batch map_while_loop(const Node& node, const Batch& operands) {
  const MappedLoop loop(node, operands);
  const GraphData& verdict = subgraph_of(node.attributes, "condition");
  const GraphData& body = subgraph_of(node.attributes);
  const bool ends_by_example = reached_outputs(verdict, loop.is_mapped, Flow::values)[0];
  if (ends_by_example && loop.size == 0) return every_one_mapped(loop.tensors.carries, 0);

  const auto goes_on = [&](const Tensors& carries) {
    return replay_for_batch(verdict, loop.step_inputs(carries)).tensors[0];
  };
  const auto condition = [&](const Tensors& carries) {
    return Tensors{ends_by_example ? any(goes_on(carries)) : goes_on(carries)};
  };
  const auto step = [&](const Tensors& carries) {
    const Batch inputs = loop.step_inputs(carries);
    if (!ends_by_example) return replay_for_batch(body, inputs).mapped_at(loop.mapped.carries);
    const Tensor unfinished = goes_on(carries);
    Tensors next = replay_for_batch(body, with_stand_ins(unfinished, inputs)).all_mapped();
    for (size_t i = 0; i < next.size(); ++i) next[i] = by_example(unfinished, next[i], carries[i]);
    return next;
  };
  return {record_while_loop(condition, step, loop.tensors.carries), loop.mapped.carries, loop.size};
}

}  // namespace

Batch map_subgraph_op(const Node& node, const Batch& operands) {
  switch (node.op) {
    case Op::barrier:
      return {Trace::current().append(Op::barrier, operands.tensors, {}), operands.is_mapped,
              operands.size};
    case Op::cond:
      return map_cond(node, operands);
    case Op::scan:
      return map_scan(node, operands);
    case Op::while_loop:
      return map_while_loop(node, operands);
    case Op::custom_vjp:
    case Op::custom_jvp:
      return map_custom(node, operands);
    default:
      return map_call(node, operands);
  }
}

}  // namespace plait::internal
