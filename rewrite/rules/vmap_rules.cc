#include "plait/rewrite/rules/vmap_rules.h"

#include <algorithm>
#include <utility>

#include "plait/trace/ops/shape.h"

namespace plait::internal {
namespace {

using VmapRule = Tensors (*)(const MappedNode& node);

Tensors record_on(const MappedNode& node, const Tensors& operands, Attributes attributes) {
  return Trace::current().record(node.op, {operands.begin(), operands.end()},
                                 std::move(attributes));
}

// Gives each example of a mapped `x` leading axes of size 1, as broadcasting would.
Tensor with_example_rank(const Tensor& x, int64_t rank) {
  const int64_t own = x.rank() - 1;
  return reshape(x, joined({x.shape()[0]}, Ints(rank - own, 1), tail(x.shape(), own)));
}

// Shared operands broadcast as they are, so a literal stays a literal.
Tensors map_elementwise(const MappedNode& node) {
  Tensors operands = node.operands;
  int64_t rank = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    rank = std::max(rank, operands[i].rank() - (node.is_mapped[i] ? 1 : 0));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (node.is_mapped[i]) operands[i] = with_example_rank(operands[i], rank);
  }
  return record_on(node, operands, node.attributes);
}

Tensors map_cast(const MappedNode& node) {
  return Trace::current().append(Op::cast, node.operands, node.attributes);
}

Tensors map_broadcast(const MappedNode& node) {
  const Shape& shape = node.attributes.ints("shape");
  return record_on(node, {with_example_rank(node.operands[0], std::ssize(shape))},
                   {{"shape", joined({node.size}, shape)}});
}

// The attributes that make the op pass over a new first axis.
Attributes with_batch_axis(const MappedNode& node) {
  Attributes attributes = node.attributes;
  const auto prepend = [&](const char* name, int64_t value) {
    attributes.set(name, joined({value}, attributes.ints(name)));
  };
  if (attributes.find("axis") != nullptr) attributes.set("axis", attributes.integer("axis") + 1);
  if (attributes.find("axes") != nullptr) {
    attributes.set("axes", shifted(attributes.ints("axes"), 1));
  }
  if (node.op == Op::reshape) {
    prepend("shape", node.size);
  } else if (node.op == Op::transpose) {
    attributes.set("permutation", joined({0}, shifted(attributes.ints("permutation"), 1)));
  } else if (node.op == Op::slice) {
    prepend("start", 0);
    prepend("step", 1);
    prepend("stop", node.size);
  } else if (node.op == Op::pad) {
    for (const char* name : {"high", "interior", "low"}) prepend(name, 0);
  }
  return attributes;
}

// Whether the op itself broadcasts this shared operand along a batch axis of size 1.
bool broadcasts_operand(const MappedNode& node, size_t index) {
  if (node.op == Op::group_norm || node.op == Op::layer_norm || node.op == Op::instance_norm) {
    return !node.is_mapped[1] && !node.is_mapped[2];
  }
  if (node.op == Op::rms_norm) return index == 1;
  return node.op == Op::gather || (node.op == Op::scatter_add && index == 1);
}

// For an op that is defined over any leading axes.
Tensors map_leading_axis(const MappedNode& node) {
  Tensors operands = node.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (node.is_mapped[i]) continue;
    operands[i] =
        broadcasts_operand(node, i) ? unsqueeze(operands[i], 0) : repeated(operands[i], node.size);
  }
  return record_on(node, operands, with_batch_axis(node));
}

// The batch becomes a batch axis of the product if both sides have it, and else a free axis.
Tensors map_dot_general(const MappedNode& node) {
  const bool both = node.is_mapped[0] && node.is_mapped[1];
  Attributes attributes = node.attributes;
  const auto shift_side = [&](const char* batch, const char* contract) {
    attributes.set(batch, joined(both ? Ints{0} : Ints{}, shifted(attributes.ints(batch), 1)));
    attributes.set(contract, shifted(attributes.ints(contract), 1));
  };
  if (node.is_mapped[0]) shift_side("lhs_batch", "lhs_contract");
  if (node.is_mapped[1]) shift_side("rhs_batch", "rhs_contract");
  const Tensor result = record_on(node, node.operands, attributes)[0];
  if (both) return {result};

  const int64_t first_lhs_axis = std::ssize(attributes.ints("lhs_batch"));
  const int64_t first_rhs_axis =
      node.operands[0].rank() - std::ssize(attributes.ints("lhs_contract"));
  return {move_axis(result, node.is_mapped[0] ? first_lhs_axis : first_rhs_axis, 0)};
}

// For the convolutions whose second operand is the weight. With a shared weight the examples join
// the N axis, which leaves one ordinary convolution.
Tensors map_convolution(const MappedNode& node) {
  if (node.is_mapped[1]) return map_leading_axis(node);
  const Tensor& weight = node.operands[1];
  const int64_t channels_and_spatial = 1 + std::ssize(node.attributes.ints("stride"));
  const int64_t n_axis = weight.rank() - channels_and_spatial - 1;
  const Tensor images = move_axis(node.operands[0], 0, n_axis);
  const Tensor result =
      record_on(node, {flatten(images, n_axis, n_axis + 1), weight}, node.attributes)[0];
  const Shape split =
      joined(head(images.shape(), n_axis + 2), tail(result.shape(), channels_and_spatial));
  return {move_axis(reshape(result, split), n_axis, 0)};
}

VmapRule find_rule(Op op) {
  switch (op) {
    case Op::cast:
      return map_cast;
    case Op::broadcast:
      return map_broadcast;
    case Op::dot_general:
      return map_dot_general;
    case Op::convolution:
    case Op::convolution_backward_input:
    case Op::conv_transpose:
      return map_convolution;
    case Op::convolution_backward_weight:
    case Op::reshape:
    case Op::transpose:
    case Op::slice:
    case Op::pad:
    case Op::flip:
    case Op::concat:
    case Op::unfold:
    case Op::fold:
    case Op::sum:
    case Op::amax:
    case Op::amin:
    case Op::mean:
    case Op::norm2:
    case Op::gather:
    case Op::scatter_add:
    case Op::max_pool:
    case Op::max_pool_backward:
    case Op::avg_pool:
    case Op::softmax:
    case Op::softmax_backward:
    case Op::log_softmax:
    case Op::log_softmax_backward:
    case Op::group_norm:
    case Op::group_norm_backward:
    case Op::cross_entropy:
    case Op::cross_entropy_backward:
    case Op::layer_norm:
    case Op::layer_norm_backward:
    case Op::instance_norm:
    case Op::instance_norm_backward:
    case Op::rms_norm:
    case Op::rms_norm_backward:
    case Op::masked_mean:
    case Op::logsumexp:
    case Op::variance:
    case Op::standard_deviation:
    case Op::nll_loss:
    case Op::mse_loss:
    case Op::l1_loss:
    case Op::huber_loss:
    case Op::binary_cross_entropy_with_logits:
    case Op::gelu:
    case Op::gelu_tanh:
    case Op::silu:
    case Op::log_sigmoid:
    case Op::softplus:
    case Op::elu:
    case Op::leaky_relu:
    case Op::dropout:
    case Op::random_bits:
      return map_leading_axis;
    default:
      return info(op).family == Family::elementwise ? map_elementwise : nullptr;
  }
}

}  // namespace

// A source has no operand that could be mapped.
bool has_vmap_rule(Op op) { return info(op).family == Family::source || find_rule(op) != nullptr; }

Tensors apply_vmap_rule(const MappedNode& node) {
  const VmapRule rule = find_rule(node.op);
  if (rule == nullptr) Trace::current().fail_here("vmap has no rule for this op.");
  return rule(node);
}

Tensor repeated(const Tensor& x, int64_t size) {
  return broadcast_to(x, joined({size}, x.shape()));
}

}  // namespace plait::internal
