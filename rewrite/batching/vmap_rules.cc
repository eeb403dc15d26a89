#include "plait/rewrite/batching/vmap_rules.h"

#include <algorithm>
#include <utility>

#include "plait/trace/ops/linalg_parts.h"
#include "plait/trace/ops/shape.h"

namespace plait::internal {
namespace {

constexpr size_t kBiasOfAttentionBackward = 6;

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
  switch (node.op) {
    case Op::group_norm:
    case Op::layer_norm:
    case Op::instance_norm:
    case Op::batch_norm:
      return !node.is_mapped[1] && !node.is_mapped[2];
    case Op::rms_norm:
    case Op::batch_norm_eval:
    case Op::scatter_add:
    case Op::attention:
      return !info(node.op).is_data(index);
    case Op::attention_backward:
      return index >= kBiasOfAttentionBackward;
    default:
      return node.op == Op::gather;
  }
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

// A bias that fits a result in which `trailing` axes come after the batch.
Tensor bias_around_batch(const Tensor& bias, bool is_mapped, int64_t trailing) {
  if (!is_mapped) return bias.rank() > trailing ? unsqueeze(bias, bias.rank() - trailing) : bias;
  const int64_t rank = std::max(bias.rank() - 1, trailing);
  return move_axis(with_example_rank(bias, rank), 0, rank - trailing);
}

// The batch becomes a batch axis of the product if both sides have it, and else a free axis. If
// only the bias has it, the product is computed once and broadcast.
Tensors map_product(const MappedNode& node) {
  const bool both = node.is_mapped[0] && node.is_mapped[1];
  Attributes attributes = node.attributes;
  const auto shift_side = [&](const char* batch, const char* contract) {
    attributes.set(batch, joined(both ? Ints{0} : Ints{}, shifted(attributes.ints(batch), 1)));
    attributes.set(contract, shifted(attributes.ints(contract), 1));
  };
  if (node.is_mapped[0]) shift_side("lhs_batch", "lhs_contract");
  if (node.is_mapped[1]) shift_side("rhs_batch", "rhs_contract");

  Tensors operands = node.operands;
  const int64_t stacked = std::ssize(attributes.ints("lhs_batch"));
  const int64_t paired = stacked + std::ssize(attributes.ints("lhs_contract"));
  const int64_t rows = operands[0].rank() - paired;
  const int64_t columns = operands[1].rank() - paired;
  const int64_t rank = stacked + rows + columns;
  const int64_t trailing = both                ? rank - 1
                           : node.is_mapped[0] ? rows + columns - 1
                           : node.is_mapped[1] ? columns - 1
                                               : std::max(rank, operands[2].rank() - 1);
  if (node.op == Op::linear) {
    operands[2] = bias_around_batch(operands[2], node.is_mapped[2], trailing);
  }
  const Tensor result = record_on(node, operands, attributes)[0];
  return {move_axis(result, result.rank() - 1 - trailing, 0)};
}

// With a shared weight the examples join the N axis, which leaves one ordinary convolution.
Tensors map_convolution(const MappedNode& node) {
  const bool gives_weight = node.op == Op::convolution_backward_weight;
  if (gives_weight || node.is_mapped[1]) return map_leading_axis(node);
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

// The examples of a shared matrix become further columns, so that it is factorised once.
Tensors map_solve(const MappedNode& node) {
  if (node.is_mapped[0]) return map_leading_axis(node);
  return {record_solve(node.op, node.operands[0], node.operands[1], node.attributes)};
}

VmapRule find_rule(const OpInfo& op) {
  if (op.op == Op::cast) return map_cast;
  if (op.op == Op::broadcast) return map_broadcast;
  if (op.op == Op::triangular_solve || op.op == Op::solve) return map_solve;
  switch (op.batching) {
    case Batching::none:
      return nullptr;
    case Batching::broadcasting:
      return map_elementwise;
    case Batching::matmul:
      return map_product;
    case Batching::convolution:
      return map_convolution;
    default:
      return map_leading_axis;
  }
}

}  // namespace

Tensors apply_vmap_rule(const MappedNode& node) {
  const VmapRule rule = find_rule(info(node.op));
  if (rule == nullptr) Trace::current().fail_here("vmap has no rule for this op.");
  return rule(node);
}

Tensor repeated(const Tensor& x, int64_t size) {
  return broadcast_to(x, joined({size}, x.shape()));
}

}  // namespace plait::internal
