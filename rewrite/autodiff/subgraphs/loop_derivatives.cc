// The derivative of a loop is a loop: the same one with tangents, or one that runs the other way.
#include <algorithm>
#include <utility>

#include "plait/graph/core/element.h"
#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/autodiff/subgraphs/dependence.h"
#include "plait/rewrite/autodiff/subgraphs/derivatives.h"
#include "plait/rewrite/subgraphs/graph_edits.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/replayer.h"

namespace plait::internal {
namespace {

// The backward pass of one step of a scan.
struct StepPullback : SparseGraph {
  Flags seeded_carries;
};

// A carry needs a cotangent if its result has one, or if a later step gives it one. The others get
// none, since a written zero times an infinite slope would be NaN.
StepPullback step_pullback(Site s) {
  const Attributes& scan = s.node.attributes;
  const Flags active = reached_loop_inputs(scan, s.needed, Flow::derivatives);
  Cursor<bool> by_result(presence_of(s.cotangents));
  Flags carries = by_result.next(scan.integer("carries"));
  const Flags others = by_result.rest();
  for (;;) {
    SparseGraph pullback = pullback_of(subgraph_of(scan), active, chained(carries, others));
    const Flags widened = either_set(carries, pullback.has_output);
    if (widened == carries) return {std::move(pullback), carries};
    carries = widened;
  }
}

// The flagged carries as each step found them, stacked. The forward scan gives them as further
// results, so that it runs only once.
Tensors carry_history(Site s, const Flags& carries) {
  GraphData body = subgraph_of(s.node.attributes);
  std::vector<size_t> positions;
  for (size_t i = 0; i < carries.size(); ++i) {
    if (!carries[i]) continue;
    const ValueId carry = body.inputs[i].value;
    const auto stacked = std::ranges::find(body.outputs.begin() + std::ssize(carries),
                                           body.outputs.end(), carry, &NamedValue::value);
    positions.push_back(stacked - body.outputs.begin());
    if (stacked == body.outputs.end()) body.outputs.push_back({"", carry});
  }
  renumber_names(body);
  const Tensors results = chained(
      s.results,
      Trace::current().add_results(s.id, s.node.attributes.with("body", Graph(std::move(body)))));
  Tensors history;
  for (const size_t position : positions) history.push_back(results[position]);
  return history;
}

// With empty Tensors for the other elements, which the caller's graph does not read.
Tensors placed(const Tensors& tensors, const Flags& flags) {
  Tensors result;
  for (const auto& tensor : at_flags(tensors, flags)) result.push_back(tensor.value_or(Tensor()));
  return result;
}

size_t count_set(const Flags& flags) { return std::ranges::count(flags, true); }

}  // namespace

// The backward scan carries the carries' cotangents and the sums of the shared values' cotangents.
Cotangents scan_cotangents(Site s) {
  const Attributes& scan = s.node.attributes;
  const StepPullback pullback = step_pullback(s);
  const Flags& seeded = pullback.seeded_carries;
  const LoopOperands<Tensor> primals = loop_operands(scan, s.operands);
  const LoopOperands<bool> gets = loop_operands(scan, pullback.has_output);
  const LoopOperands<bool> reads =
      loop_operands(scan, Cursor(read_inputs(pullback.graph)).next(s.operands.size()));

  Cursor<Cotangent> given(s.cotangents);
  Tensors initial = with_zeros(given.next(seeded.size()), primals.carries, seeded);
  for (const Tensor& shared : flagged(primals.shared, gets.shared)) {
    initial.push_back(zeros(shared.shape(), accumulator_type(shared.dtype())));
  }
  const Tensors sequences =
      chained(carry_history(s, reads.carries), flagged(primals.sequences, reads.sequences),
              without_gaps(given.rest()));

  const auto step = [&](const Tensors& inputs) {
    Cursor<Tensor> list(inputs);
    const Tensors seeds = list.next(count_set(seeded));
    Tensors sums = list.next(count_set(gets.shared));
    const Tensors carries = placed(list.next(count_set(reads.carries)), reads.carries);
    const Tensors elements = placed(list.next(count_set(reads.sequences)), reads.sequences);
    const LoopOperands<Cotangent> terms = loop_operands(
        scan, pullback.replay(chained(carries, primals.shared, elements, seeds, list.rest())));
    const Tensors shared_terms = without_gaps(terms.shared);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += shared_terms[i];
    return chained(with_zeros(terms.carries, primals.carries, seeded), sums,
                   without_gaps(terms.sequences));
  };
  const Tensors results =
      record_scan(step, initial, sequences, scan.integer("length"), !scan.flag("reverse"));
  return at_flags(results, chained(seeded, gets.shared, gets.sequences));
}

Cotangents while_loop_cotangents(Site s) {
  fail(location_prefix(s.node.provenance), "while_loop: reverse mode (grad, vjp, jacrev) needs to ",
       "know the number of steps.\nUse scan with a fixed length, and cond or where to stop early. ",
       "jvp works as it is, and custom_vjp can give the loop a rule.");
}

// One loop carries the values and their tangents.
Tangents loop_tangents(const JvpSite& s) {
  const Attributes& loop = s.node.attributes;
  const Flags moving = reached_loop_inputs(loop, presence_of(s.tangents), Flow::derivatives);
  const SparseGraph pushforward = pushforward_and_values_of(subgraph_of(loop), moving);
  const LoopOperands<Tensor> primals = loop_operands(loop, s.operands);
  const LoopOperands<Tangent> tangents = loop_operands(loop, s.tangents);
  const Flags moves = loop_operands(loop, moving).carries;
  const size_t further = s.results.size() - moves.size();

  const auto step = [&](const Tensors& inputs) {
    Cursor<Tensor> list(inputs);
    const Tensors carries = list.next(moves.size());
    const Tensors carry_tangents = list.next(count_set(moves));
    const Tensors elements = list.next(primals.sequences.size());
    Cursor<Tangent> outputs(
        pushforward.replay(chained(carries, primals.shared, elements, carry_tangents,
                                   without_gaps(tangents.shared), list.rest())));
    const Tensors next_tangents = with_zeros(outputs.next(moves.size()), carries, moves);
    const Tensors further_tangents = without_gaps(outputs.next(further));
    const Tensors next_carries = without_gaps(outputs.next(moves.size()));
    return chained(next_carries, next_tangents, without_gaps(outputs.rest()), further_tangents);
  };
  const auto condition = [&](const Tensors& inputs) {
    return replay_graph(subgraph_of(loop, "condition"),
                        chained(Cursor(inputs).next(moves.size()), primals.shared));
  };
  const Tensors initial =
      chained(primals.carries, with_zeros(tangents.carries, primals.carries, moves));
  Cursor<Tensor> results(
      s.node.op == Op::while_loop
          ? record_while_loop(condition, step, initial)
          : record_scan(step, initial, chained(primals.sequences, without_gaps(tangents.sequences)),
                        loop.integer("length"), loop.flag("reverse")));

  Cursor<bool> has_tangent(pushforward.has_output);
  has_tangent.next(moves.size());
  const Tensors carries = results.next(moves.size());
  const Tangents carry_tangents = at_flags(results.next(count_set(moves)), moves);
  const Tensors stacked = results.next(further);
  return chained(carry_tangents, at_flags(results.rest(), has_tangent.next(further)), carries,
                 stacked);
}

}  // namespace plait::internal
