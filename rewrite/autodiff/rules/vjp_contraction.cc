// Transposes of the bilinear ops: dot_general, with or without a bias, and the convolutions.
#include <algorithm>

#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

// One operand of a dot_general, with its axes by role.
struct Factor {
  Tensor tensor;
  Ints batch;
  Ints contracted;
  Ints free;
};

Factor factor_of(const Tensor& tensor, const Ints& batch, const Ints& contracted) {
  return {tensor, batch, contracted, without(range(tensor.rank()), joined(batch, contracted))};
}

Tensor dot(const Factor& lhs, const Factor& rhs) {
  return record(Op::dot_general, {lhs.tensor, rhs.tensor},
                {{"lhs_batch", lhs.batch},
                 {"lhs_contract", lhs.contracted},
                 {"rhs_batch", rhs.batch},
                 {"rhs_contract", rhs.contracted}});
}

// Contracts the cotangent with the other operand, over that operand's free axes.
Tensor dot_cotangent(Site s, bool of_lhs) {
  const Factor lhs = factor_of(s.a, s.ints("lhs_batch"), s.ints("lhs_contract"));
  const Factor rhs = factor_of(s.b, s.ints("rhs_batch"), s.ints("rhs_contract"));
  const Factor& own = of_lhs ? lhs : rhs;
  const Factor& other = of_lhs ? rhs : lhs;

  const int64_t batch_rank = std::ssize(own.batch);
  const int64_t others_start = batch_rank + (of_lhs ? std::ssize(own.free) : 0);
  const Factor cotangent =
      factor_of(s.g, range(batch_rank), shifted(range(std::ssize(other.free)), others_start));
  const Factor partner = factor_of(other.tensor, other.batch, other.free);

  // The partner's remaining axes were paired with these axes of the operand.
  Ints paired;
  for (const int64_t axis : partner.free) {
    paired.push_back(
        own.contracted[std::ranges::find(other.contracted, axis) - other.contracted.begin()]);
  }
  // Of the two operand orders, prefer one that needs no transpose.
  const Ints axes = joined(own.batch, own.free, paired);
  if (!std::ranges::is_sorted(axes) &&
      std::ranges::is_sorted(joined(own.batch, paired, own.free))) {
    return dot(partner, cotangent);
  }
  return transpose(dot(cotangent, partner), inverse_permutation(axes));
}

// Those of a dot_general and an addition, which the planner's per-sample rewrites know.
Cotangents linear_cotangents(Site s) {
  Cotangents result(3);
  if (s.needed[2]) result[2] = sum_to_shape(s.g, s.operands[2].shape());
  if (!s.needed[0] && !s.needed[1]) return result;
  const Types factors = {s.a.type(), s.b.type()};
  VjpSite product = s;
  product.g = sum_to_shape(s.g, infer_types(Op::dot_general, factors, s.node.attributes)[0].shape);
  if (s.needed[0]) result[0] = dot_cotangent(product, /*of_lhs=*/true);
  if (s.needed[1]) result[1] = dot_cotangent(product, /*of_lhs=*/false);
  return result;
}

// Each of the three convolutions gives one of input, weight and output from the other two. The
// cotangent of an operand is the op that gives that operand, with `g` in place of the result.

Attributes geometry(Site s) { return s.node.attributes.without("size").without("window"); }

Ints spatial_shape(const Tensor& x, Site s) {
  return tail(x.shape(), std::ssize(s.ints("stride")));
}

Tensor output_from(const Tensor& input, const Tensor& weight, Site s) {
  return record(Op::convolution, {input, weight}, geometry(s));
}

// The input is always the node's first operand, and the weight its second.
Tensor input_from(const Tensor& output, const Tensor& weight, Site s) {
  return record(Op::convolution_backward_input, {output, weight},
                geometry(s).with("size", spatial_shape(s.a, s)));
}

Tensor weight_from(const Tensor& input, const Tensor& output, Site s) {
  return record(Op::convolution_backward_weight, {input, output},
                geometry(s).with("window", spatial_shape(s.b, s)));
}

}  // namespace

VjpTable contraction_vjp_rules() {
  const VjpRule transposed_convolution = partials([](Site s) { return output_from(s.g, s.b, s); },
                                                  [](Site s) { return weight_from(s.g, s.a, s); });
  return {
      {Op::dot_general, partials([](Site s) { return dot_cotangent(s, /*of_lhs=*/true); },
                                 [](Site s) { return dot_cotangent(s, /*of_lhs=*/false); })},
      {Op::linear, linear_cotangents},
      {Op::convolution, partials([](Site s) { return input_from(s.g, s.b, s); },
                                 [](Site s) { return weight_from(s.a, s.g, s); })},
      {Op::convolution_backward_input, transposed_convolution},
      {Op::conv_transpose, transposed_convolution},
      {Op::convolution_backward_weight, partials([](Site s) { return input_from(s.b, s.g, s); },
                                                 [](Site s) { return output_from(s.a, s.g, s); })},
  };
}

}  // namespace plait::internal
