#include "plait/rewrite/autodiff/subgraphs/derivatives.h"

#include "plait/rewrite/autodiff/derived_graph.h"
#include "plait/rewrite/subgraphs/unused_work.h"
#include "plait/trace/branch_types.h"

namespace plait::internal {
namespace {

template <class T>
std::vector<T> without_predicate(const std::vector<T>& by_operand) {
  return {by_operand.begin() + 1, by_operand.end()};
}

// A cond between two graphs of `inputs`. An output that only one has is zero in the other.
SparseTensors either_graph(const Tensor& predicate, const SparseGraph& if_true,
                           const SparseGraph& if_false, const Tensors& inputs,
                           const Types& outputs) {
  const Flags has_output = either_set(if_true.has_output, if_false.has_output);
  const auto branch = [&](const SparseGraph& graph) {
    SparseTensors results = graph.replay(inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      if (has_output[i] && !results[i].has_value()) results[i] = weak_zeros(outputs[i]);
    }
    return without_gaps(results);
  };
  return at_flags(record_cond(
                      predicate, [&] { return branch(if_true); }, [&] { return branch(if_false); }),
                  has_output);
}

// The branch is computed again, since what it computed the first time does not leave it.
Cotangents cond_cotangents(Site s) {
  const Tensors inputs = without_predicate(s.operands);
  const auto pullback = [&](const char* branch) {
    return pullback_of(subgraph_of(s.node.attributes, branch), without_predicate(s.needed),
                       presence_of(s.cotangents));
  };
  return chained(Cotangents(1),
                 either_graph(s.a, pullback("if_true"), pullback("if_false"),
                              chained(inputs, without_gaps(s.cotangents)), types_of(inputs)));
}

Tangents cond_tangents(const JvpSite& s) {
  const auto pushforward = [&](const char* branch) {
    return pushforward_and_values_of(subgraph_of(s.node.attributes, branch),
                                     without_predicate(presence_of(s.tangents)));
  };
  return either_graph(s.operands[0], pushforward("if_true"), pushforward("if_false"),
                      chained(without_predicate(s.operands), without_gaps(s.tangents)),
                      types_of(chained(s.results, s.results)));
}

// The barrier keeps the recomputation apart from the forward pass, and behind the cotangents.
Cotangents checkpoint_cotangents(Site s) {
  const SparseGraph pullback =
      pullback_of(subgraph_of(s.node.attributes), s.needed, presence_of(s.cotangents));
  Tensors inputs = chained(s.operands, without_gaps(s.cotangents));
  const Flags is_read = read_inputs(pullback.graph);
  if (any_set(is_read)) {
    const SparseTensors held =
        at_flags(Trace::current().append(Op::barrier, flagged(inputs, is_read), {}), is_read);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = held[i].value_or(Tensor());
  }
  return pullback.replay(inputs);
}

SparseTensors as_call(Op op, const SparseGraph& graph, const Tensors& inputs,
                      const Attributes& attributes) {
  const auto body = [&](const Tensors& own) { return without_gaps(graph.replay(own)); };
  return at_flags(record_call(op, body, inputs, attributes), graph.has_output);
}

Tangents checkpoint_tangents(const JvpSite& s) {
  return as_call(Op::checkpoint,
                 pushforward_and_values_of(subgraph_of(s.node.attributes), presence_of(s.tangents)),
                 chained(s.operands, without_gaps(s.tangents)), {});
}

// A composite's derivative is a composite too, so that a later autocast gives it the same class.
Attributes with_suffix(const Attributes& composite, const char* suffix) {
  return composite.with("name", composite.text("name") + suffix);
}

Cotangents composite_cotangents(Site s) {
  return as_call(Op::composite,
                 pullback_of(subgraph_of(s.node.attributes), s.needed, presence_of(s.cotangents)),
                 chained(s.operands, without_gaps(s.cotangents)),
                 with_suffix(s.node.attributes, "_backward"));
}

Tangents composite_tangents(const JvpSite& s) {
  return as_call(
      Op::composite, pushforward_of(subgraph_of(s.node.attributes), presence_of(s.tangents)),
      chained(s.operands, without_gaps(s.tangents)), with_suffix(s.node.attributes, "_tangent"));
}

Tangents barrier_tangents(const JvpSite& s) {
  const Tangents both = chained(s.tangents, s.operands);
  return at_flags(Trace::current().append(Op::barrier, without_gaps(both), {}), presence_of(both));
}

}  // namespace

VjpTable subgraph_vjp_rules() {
  return {
      {Op::checkpoint, checkpoint_cotangents},
      {Op::composite, composite_cotangents},
      {Op::custom_vjp, custom_cotangents},
      {Op::custom_jvp, custom_cotangents},
      {Op::custom_call, custom_cotangents},
      {Op::cond, cond_cotangents},
      {Op::scan, scan_cotangents},
      {Op::while_loop, while_loop_cotangents},
      {Op::barrier, [](Site s) { return s.cotangents; }},
  };
}

JvpRule find_subgraph_jvp_rule(Op op) {
  switch (op) {
    case Op::checkpoint:
      return checkpoint_tangents;
    case Op::composite:
      return composite_tangents;
    case Op::custom_vjp:
    case Op::custom_jvp:
    case Op::custom_call:
      return custom_tangents;
    case Op::cond:
      return cond_tangents;
    case Op::scan:
    case Op::while_loop:
      return loop_tangents;
    case Op::barrier:
      return barrier_tangents;
    default:
      return nullptr;
  }
}

}  // namespace plait::internal
