#include "plait/rewrite/autodiff/rules/collective_rules.h"

namespace plait::internal {
namespace {

// Each of these ops is linear, and its transpose is another of them.
Tensor transposed(const Node& node, const Tensor& g) {
  const Attributes plain = node.attributes.without("counts_once");
  switch (node.op) {
    case Op::all_reduce:
      return node.attributes.flag("counts_once") ? record(Op::own_copy, {g}, plain)
                                                 : record(Op::all_reduce, {g}, node.attributes);
    case Op::all_gather:
      return record(node.attributes.flag("counts_once") ? Op::own_shard : Op::reduce_scatter, {g},
                    plain);
    case Op::reduce_scatter:
      return record(Op::all_gather, {g}, plain.with("counts_once", false));
    case Op::own_shard:
      return record(Op::all_gather, {g}, plain.with("counts_once", true));
    case Op::own_copy:
      return record(Op::all_reduce, {g}, plain.with("counts_once", true));
    default:
      return g;
  }
}

Cotangents collective_cotangents(Site s) {
  Cotangents terms(s.operands.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    const Cotangent& g = s.cotangents[i];
    if (s.needed[i] && g.has_value()) terms[i] = transposed(s.node, *g);
  }
  return terms;
}

}  // namespace

VjpTable collective_vjp_rules() {
  VjpTable rules;
  for (const OpInfo& op : all_ops()) {
    if (op.family == Family::collective) rules[op.op] = collective_cotangents;
  }
  return rules;
}

Tangents collective_tangents(const JvpSite& s) {
  Tangents tangents = s.tangents;
  for (Tangent& tangent : tangents) {
    if (tangent.has_value()) tangent = record(s.node.op, {*tangent}, s.node.attributes);
  }
  return tangents;
}

}  // namespace plait::internal
