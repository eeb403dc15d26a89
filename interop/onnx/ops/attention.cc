// Attention and rotary embeddings. Both work on [batch, heads, tokens, width].
#include <cmath>

#include "plait/interop/onnx/ops/steps.h"
#include "plait/trace/ops/attention_parts.h"

namespace plait::internal::onnx {
namespace {

// An input of three axes has its heads side by side, as many as the attribute `count` says.
Tensor by_head(Operation& op, size_t index, const char* count) {
  Tensor x = op.floats(index);
  check_rank(x, 3, 4);
  op.ignore(count);
  if (x.rank() == 4) return x;
  const int64_t heads = checked_number(op.integer(count), count, 1);
  return swap_axes(reshape(x, {x.size(0), x.size(1), heads, Dim(x.size(2)) / heads}), 1, 2);
}

int64_t width_of_heads(const Tensor& x) { return fixed_size(x.size(3), "the width of a head"); }

Tensor laid_out_as(const Tensor& original, const Tensor& heads) {
  return original.rank() == 4 ? heads : flatten(swap_axes(heads, 1, 2), 2);
}

// The mask input, and all that depends on positions. `past` is the number of cached keys.
AttentionOptions masking(Operation& op, const Shape& scores, Dim past) {
  const int64_t queries = scores[2];
  const int64_t keys = scores[3];
  AttentionOptions options;
  if (op.has_input(3)) {
    Tensor mask = op.input(3);
    if (is_integer(mask.dtype())) mask = as(mask, op.input(0).dtype());
    // From opset 24, a short mask hides the further keys.
    if (mask.rank() > 0 && mask.size(-1) != keys && (op.opset() >= 24 || mask.size(-1) != 1) &&
        Dim(mask.size(-1)) <= keys) {
      mask = pad_or_crop(mask, {0}, {Dim(keys) - mask.size(-1)},
                         mask.dtype() == boolean ? Scalar(false) : Scalar(-kInfinity));
    }
    check_broadcasts_to(mask, scores, "the mask");
    options.mask = mask;
  }
  const auto keep_only = [&](const Tensor& is_seen) {
    options.mask = !options.mask                      ? is_seen
                   : options.mask->dtype() == boolean ? logical_and(*options.mask, is_seen)
                                                      : where(is_seen, *options.mask, -kInfinity);
  };

  const Tensor key = iota(keys);
  Tensor query = unsqueeze(iota(queries), 1) + past;
  if (op.has_input(6)) {
    if (op.has_input(4)) fail("it has both past keys and nonpad_kv_seqlen.");
    check_has_shape(op.input(6), {scores[0]}, "nonpad_kv_seqlen");
    const Tensor lengths = along(op.input(6), 0, 4);
    keep_only(key < lengths);
    query = query + (lengths - queries);
  }
  const Tensor lead = key - query;
  if (op.flag("is_causal")) {
    options.causal = past.code() == 0 && !op.has_input(6);
    if (!options.causal) keep_only(lead <= 0);
  }
  const int64_t left = op.integer("left_window_size", -1);
  const int64_t right = op.integer("right_window_size", -1);
  if (left < -1 || right < -1) fail("a window's size must be at least -1.");
  if (left >= 0) keep_only(lead >= -left);
  if (right >= 0) keep_only(lead <= right);
  return options;
}

// The scores as products, then capped, then masked, and then as weights.
Tensors score_stages(const Tensor& q, const Tensor& k, const AttentionOptions& options,
                     double cap) {
  const Tensor scaled = wide(q) * options.scale.value();
  const Tensor products = grouped_matmul(scaled, swap_axes(wide(k), -1, -2));
  const Tensor capped = cap > 0 ? tanh(products / cap) * cap : products;
  Tensor bias = zeros({q.size(2), k.size(2)}, capped.dtype());
  if (options.mask) {
    bias = options.mask->dtype() == boolean ? where(*options.mask, bias, -kInfinity)
                                            : bias + wide(*options.mask);
  }
  bias = masked_scores(bias, std::nullopt, options.causal);
  const Tensor masked = capped + bias;
  const Tensor sees_no_key = all(bias == -kInfinity, -1, true);
  return {products, capped, masked, where(sees_no_key, 0, softmax(where(sees_no_key, 0, masked)))};
}

Results convert_attention(Operation& op) {
  op.ignore("softmax_precision");  // It is f32 or wider.
  const Tensor q = by_head(op, 0, "q_num_heads");
  Tensor k = by_head(op, 1, "kv_num_heads");
  Tensor v = by_head(op, 2, "kv_num_heads");
  check_one_type({q, k});
  const Dim new_keys = k.size(2);
  if (op.has_input(4) || op.has_input(5)) {
    k = concat({op.input(4), k}, 2);
    v = concat({op.input(5), v}, 2);
  }
  AttentionOptions options =
      masking(op, joined(head(q.shape(), 3), {k.size(2)}), k.size(2) - new_keys);
  options.scale =
      op.has("scale") ? op.real("scale") : 1 / std::sqrt(static_cast<double>(width_of_heads(q)));
  const double cap = op.real("softcap", 0);
  const int64_t stage = op.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("qk_matmul_output_mode is ", stage, ", but must be 0 to 3.");

  // This also checks the shapes, and is dead code if there is a cap.
  Tensor y = attention(q, k, as(v, q.dtype()), options);
  Value scores;
  if (cap > 0 || op.wants_output(3)) {
    const Tensors stages = score_stages(q, k, options, cap);
    scores = as(stages[stage], q.dtype());
    if (cap > 0) y = as(grouped_matmul(stages[3], as(v, stages[3].dtype())), q.dtype());
  }
  return Values{laid_out_as(op.input(0), y), k, v, scores};
}

Results convert_rotary_embedding(Operation& op) {
  const Tensor x = wide(by_head(op, 0, "num_heads"));
  int64_t width = op.integer("rotary_embedding_dim", 0);
  if (width == 0) width = width_of_heads(x);
  if (width < 0 || width > width_of_heads(x) || width % 2 != 0) {
    fail("cannot rotate ", width, " of a head's ", x.size(3), " elements.");
  }
  const auto table = [&](size_t index) {
    Tensor rows = op.input(index);
    check_one_type({op.input(0), rows});
    if (op.has_input(3)) rows = take(rows, 0, op.input(3));
    check_rank(rows, 3, 3);
    check_broadcasts_to(rows, {x.size(0), x.size(2), width / 2}, "a cache");
    return wide(unsqueeze(rows, 1));
  };
  const Tensor cosines = table(1);
  const Tensor sines = table(2);
  const bool is_interleaved = op.flag("interleaved");
  const Tensor a = is_interleaved ? slice(x, 3, 0, width, 2) : slice(x, 3, 0, width / 2);
  const Tensor b = is_interleaved ? slice(x, 3, 1, width, 2) : slice(x, 3, width / 2, width);
  const Tensors terms = {a * cosines, b * sines, a * sines, b * cosines};
  const Tensors pair = {terms[0] - terms[1], terms[2] + terms[3]};
  Tensor y = is_interleaved ? flatten(stack(pair, 4), 3) : concat(pair, 3);
  if (width < x.size(3)) y = concat({y, slice(x, 3, width)}, 3);
  return laid_out_as(op.input(0), as(y, op.input(0).dtype()));
}

}  // namespace

Converters attention_converters() {
  return {{"Attention", 23, convert_attention}, {"RotaryEmbedding", 23, convert_rotary_embedding}};
}

}  // namespace plait::internal::onnx
