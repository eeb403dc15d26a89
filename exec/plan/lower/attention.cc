// Brings attention into the form that cuDNN's fused kernels take, or else Plait's own.
#include <algorithm>
#include <span>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/constant_axes.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/trace/ops.h"
#include "plait/trace/subgraph.h"

namespace plait::internal {
namespace {

size_t query_position(Op op) { return op == Op::attention ? 0 : 1; }
size_t bias_position(Op op) { return op == Op::attention ? 3 : 6; }

bool gives_scores(const Node& node) { return node.attributes.find("of_scores") != nullptr; }

// The kernels take multiples of 8. A head of very few features is as fast decomposed.
int64_t padded_width(int64_t width) { return width > 16 ? ceil_div(width, 8) * 8 : width; }

bool has_elements(const Types& operands) {
  return std::ranges::all_of(operands, std::identity(), &TensorType::num_elements);
}

bool suits_cudnn(const Node& node, const Types& operands, const PlanOptions& options) {
  // Its dropout would draw other numbers, and it adds up the queries' gradient atomically.
  if (operands.size() > bias_position(node.op) + 1 || gives_scores(node)) return false;
  if (options.deterministic && node.op == Op::attention_backward) return false;
  return options.can_call(describe_attention(node.op, node.attributes, operands));
}

bool suits_own_kernels(const Attention& call, const Target& target) {
  constexpr int64_t kMaxWidth = 128;  // for a thread's registers
  return is_supported(call, target) && std::max(call.width, call.value_width) <= kMaxWidth &&
         std::max(call.queries, call.keys) < (int64_t{1} << 30);
}

// The axes before the heads.
Shape leading_axes(const Node& node, const Tensors& operands) {
  const Tensor& query = operands[query_position(node.op)];
  return head(query.shape(), query.rank() - 3);
}

Tensor merged(const Tensor& x, const Shape& leading) {
  return reshape(x, joined({product(leading)}, tail(x.shape(), x.rank() - std::ssize(leading))));
}

Tensor unmerged(const Tensor& y, const Shape& leading) {
  return reshape(y, joined(leading, tail(y.shape(), y.rank() - 1)));
}

// The `leading` axes of a mask as one, which is 1 if all of them are.
Tensor with_one_batch_axis(const Tensor& mask, const Shape& leading) {
  const Shape own = tail(mask.shape(), 3);
  if (product(mask.shape()) == product(own)) return reshape(mask, joined({1}, own));
  return reshape(broadcast_to(mask, joined(leading, own)), joined({product(leading)}, own));
}

// Eight keys to a byte, in rows of whole 64-bit words. It is an eighth of the memory until the
// backward pass.
Tensor as_bits(const Tensor& kept, int64_t keys) {
  const Shape rows = head(kept.shape(), 3);
  const Tensor whole = pad(broadcast_to(kept, joined(rows, {keys})),
                           {{0, 0}, {0, 0}, {0, 0}, {0, -keys & 63}}, false);
  const Tensor bits = reshape(whole, joined(rows, {-1, 8}));
  Tensor bytes = cast(select(bits, -1, 0), u8);
  for (int64_t bit = 1; bit < 8; ++bit)
    bytes = bytes + cast(select(bits, -1, bit), u8) * (1 << bit);
  return bytes;
}

Tensors by_own_kernels(const Node& node, const Tensors& operands, bool has_bias) {
  const size_t first = query_position(node.op);
  const Shape leading = leading_axes(node, operands);
  // Heads come from a projection's features, and go back into them.
  const auto by_token = [&](size_t i) { return swap_axes(merged(operands[i], leading), 1, 2); };
  const auto by_head = [&](const Tensor& y) { return unmerged(swap_axes(y, 1, 2), leading); };

  Tensors x = {by_token(first), by_token(first + 1), by_token(first + 2)};
  const Types types = types_of(x);
  if (node.op == Op::attention_backward) {
    const Tensor through_total = sum(converted(operands[0], f32) * converted(operands[4], f32), -1);
    x.insert(x.end(), {by_token(0), converted(merged(operands[5], leading), f32),
                       merged(through_total, leading)});
  }
  CustomAttributes how = {{"bias", has_bias},
                          {"causal", node.attributes.flag("causal")},
                          {"scale", node.attributes.real("scale")}};
  const size_t bias = bias_position(node.op);
  if (has_bias) x.push_back(with_one_batch_axis(converted(operands[bias], f32), leading));
  if (operands.size() > bias + 1) {
    x.push_back(as_bits(with_one_batch_axis(operands[bias + 1], leading), x[1].size(1)));
    how["rate"] = node.attributes.real("rate");
  }
  const auto kernel = [&](const char* computes, const Types& results) {
    how["computes"] = computes;
    return record_builtin("attention", x, results, how);
  };
  if (node.op == Op::attention) {
    const Shape rows = head(types[0].shape, 3);
    const Tensors y = kernel("output", {{types[0].dtype, joined(rows, {types[2].shape[3]})},
                                        {f32, picked(rows, {0, 2, 1})}});
    return {by_head(y[0]), unmerged(y[1], leading)};
  }
  if (gives_scores(node)) {
    const Shape scores = {x[0].size(0), x[0].size(2), x[0].size(1), x[1].size(1)};
    return {unmerged(kernel("scores", {{f32, scores}})[0], leading)};
  }
  const Tensor of_queries = kernel("queries", {types[0]})[0];
  const Tensors of_others = kernel("keys", {types[1], types[2]});
  return {by_head(of_queries), by_head(of_others[0]), by_head(of_others[1])};
}

Tensors with_one_leading_axis(const Node& node, const Tensors& operands) {
  const Attention call = describe_attention(node.op, node.attributes, types_of(operands));
  const Shape leading = leading_axes(node, operands);

  Tensors x = operands;
  if (!call.bias.empty()) x.pop_back();
  for (Tensor& operand : x) operand = merged(operand, leading);
  if (call.backward) x[5] = converted(x[5], f32);
  if (!call.bias.empty()) {
    const Shape batch = call.bias[0] == 1 ? Shape(leading.size(), 1) : leading;
    const Tensor bias = converted(operands.back(), f32);
    x.push_back(reshape(broadcast_to(bias, joined(batch, tail(call.bias, 3))), call.bias));
  }
  Tensors results = Trace::current().append(node.op, x, node.attributes);
  for (Tensor& y : results) y = unmerged(y, leading);
  return results;
}

Tensors fused(const Node& node, Tensors operands, const DefUse& links, const PlanOptions& options) {
  if (suits_cudnn(node, types_of(operands), options)) return with_one_leading_axis(node, operands);
  const size_t bias = bias_position(node.op);
  if (bias >= operands.size()) return by_own_kernels(node, operands, false);
  // Libraries of models spell a padding mask out for every query.
  const int64_t queries = operands[bias].rank() - 2;
  if (is_constant_along(links, node.operands[bias], queries))
    operands[bias] = slice(operands[bias], queries, 0, 1);
  // Dropout comes with a bias, if only of zeros.
  const Node* uniform = links.producer(node.operands[bias], Op::full);
  const bool is_zero = uniform != nullptr && uniform->attributes.scalar("value").to_double() == 0;
  return by_own_kernels(node, operands, !is_zero);
}

}  // namespace

Attention describe_attention(Op op, const Attributes& attributes, const Types& operands) {
  const size_t first = query_position(op);
  const int64_t leading = operands[first].rank() - 3;
  const Shape q = tail(operands[first].shape, 3);
  const Shape v = tail(operands[first + 2].shape, 3);
  Attention call{.backward = op == Op::attention_backward,
                 .dtype = operands[first].dtype,
                 .batch = product(head(operands[first].shape, leading)),
                 .heads = q[0],
                 .key_heads = v[0],
                 .queries = q[1],
                 .keys = v[1],
                 .width = padded_width(q[2]),
                 .value_width = padded_width(v[2]),
                 .scale = attributes.real("scale"),
                 .causal = attributes.flag("causal")};
  if (operands.size() > bias_position(op)) {
    const Shape& bias = operands[bias_position(op)].shape;
    call.bias = {product(head(bias, leading)) == 1 ? 1 : call.batch, bias[leading], call.queries,
                 call.keys};
  }
  return call;
}

bool prefers_fused_attention(const Node& node, const Types& operands, const PlanOptions& options) {
  return has_elements(operands) &&
         (suits_cudnn(node, operands, options) ||
          suits_own_kernels(describe_attention(node.op, node.attributes, operands),
                            options.target));
}

GraphData lower_attention(GraphData graph, const PlanOptions& options) {
  if (std::ranges::none_of(graph.nodes, is_attention, &Node::op)) return graph;
  const DefUse links(graph);
  return replace_nodes(graph, [&](const Node& node, const Replayer& values) {
    if (!is_attention(node.op)) return Tensors{};
    Tensors operands = values.tensors_of(node.operands);
    // Features of zeros change no score, and give features of zeros.
    const size_t with_features = node.op == Op::attention ? 3 : 5;
    for (Tensor& x : std::span(operands).first(with_features)) {
      x = with_axis_size(x, x.rank() - 1, padded_width(x.size(-1)));
    }
    Tensors results = fused(node, std::move(operands), links, options);
    for (size_t i = 0; i < results.size(); ++i) {
      const int64_t width = graph.types[node.results[i]].shape.back();
      results[i] = with_axis_size(results[i], results[i].rank() - 1, width);
    }
    return results;
  });
}

}  // namespace plait::internal
