#include "plait/trace/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "plait/graph/core/element.h"
#include "plait/graph/type_rules/type_rules.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/attention_parts.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Attributes;
using internal::Call;
using internal::Ints;
using internal::joined;
using internal::Trace;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Tensor hide_later_keys(const Tensor& scores, int64_t queries, int64_t keys) {
  const Tensor query = unsqueeze(iota(queries), 1);
  return where(iota(keys) <= query, scores, kHidden);
}

void check_operands(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Attributes& attributes) {
  internal::Types types = {q.type(), call.type_of(k), call.type_of(v)};
  const bool are_matrices = q.rank() == 2 && k.rank() == 2 && v.rank() == 2;
  if (are_matrices && (q.size(1) != k.size(1) || k.size(0) != v.size(0))) {
    call.fail("the queries are ", to_string(q.type()), ", the keys ", to_string(k.type()),
              " and the values ", to_string(v.type()), ". They must be [queries, width], ",
              "[keys, width] and [keys, value width].");
  }
  for (TensorType& type : types) {
    if (!is_float(type.dtype)) call.fail("operands must be floats, not ", to_string(type), ".");
    if (are_matrices) type.shape = joined({1}, type.shape);
  }
  if (q.rank() >= 2 && k.rank() == q.rank() && v.rank() == q.rank() && k.size(-2) == 0 &&
      v.size(-2) == 0) {
    types[1].shape.end()[-2] = types[2].shape.end()[-2] = 1;  // as the op will see them
  }
  try {
    internal::attention_type(types, attributes);
  } catch (const Error& error) {
    call.fail(error.what());
  }
}

void check_options(const Call& call, const AttentionOptions& options, const Shape& scores) {
  if (options.dropout_rate != 0 && !options.dropout_key) {
    call.fail("dropout_rate is ", options.dropout_rate, ", but there is no dropout_key.");
  }
  if (!options.mask) return;
  const TensorType& mask = call.type_of(*options.mask);
  if (is_integer(mask.dtype)) {
    call.fail("the mask is ", to_string(mask), ", but must be bools, or floats to add to the ",
              "scores.\nIf 1 means that a key is seen, pass `mask != 0`.");
  }
  if (internal::broadcast_shapes(mask.shape, scores) != scores) {
    call.fail("the mask ", to_string(mask), " must broadcast to the scores, which are ",
              internal::bracketed(scores), ".");
  }
}

// A mask as the op needs it: the largest element that each query sees is 0.
struct Bias {
  Tensor values;
  Tensor sees_no_key;  // by query
  Tensor largest;      // likewise, before the shift
};

Bias bias_of(const Tensor& mask, const Tensor& q, int64_t keys, bool causal) {
  const DType dtype = internal::accumulator_type(q.dtype());
  Tensor bias = reshape(mask, joined(Ints(q.rank() - mask.rank(), 1), mask.shape()));
  if (mask.dtype() == boolean) bias = where(bias, 0.0, kHidden);
  bias = cast(bias, mask.dtype() == f64 ? f64 : dtype);
  if (causal) bias = hide_later_keys(bias, q.size(-2), keys);
  // The softmax does not change with the shift. Without it, a row of -1e7 would leave no digits of
  // the scores in the log-sum-exp, and the backward pass would find weights that do not sum to 1.
  const Tensor largest = amax(internal::never_empty(stop_gradient(bias), {-1}, kHidden), -1, true);
  const Tensor sees_no_key = largest == kHidden;
  const Tensor shifted = bias - where(sees_no_key, 0, largest);
  return {
      Trace::current().cast_if_needed(where(sees_no_key, 0, shifted), dtype, internal::kRuleCast),
      sees_no_key, largest};
}

// A score that is added to a huge number is rounded away, so such a query weighs its keys alike.
// From this magnitude on, a sum is a multiple of 4.
Tensor without_lost_scores(const Tensor& q, const Bias& bias) {
  const double huge = internal::accumulator_type(q.dtype()) == f64 ? 0x1p54 : 0x1p25;
  return where(abs(bias.largest) >= huge, 0, q);
}

Tensor with_a_zero_token(const Tensor& x) {
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  widths[x.rank() - 2].second = 1;
  return pad(x, widths);
}

}  // namespace

Tensor attention(const TensorArg& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  const Call call("attention", q);
  const int64_t width = q.rank() == 0 ? 1 : std::max<int64_t>(q.size(-1), 1);
  if (!options.scale && internal::is_named(width))
    call.fail("the width is a named size, so give a scale.");
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(width)));
  Attributes attributes = {{"causal", options.causal}, {"scale", scale}};
  check_operands(call, q, k, v, attributes);
  const int64_t keys = k.size(-2);
  check_options(call, options, joined(internal::head(q.shape(), q.rank() - 1), {keys}));

  internal::Tensors operands = {q, k, v};
  std::optional<Tensor> mask = options.mask;
  if (keys == 0) {
    // One hidden key gives the zeros, in the type that autocast would choose.
    operands = {q, with_a_zero_token(k), with_a_zero_token(v)};
    mask = zeros({}, boolean);
  }
  if (q.rank() == 2) {
    for (Tensor& operand : operands) operand = unsqueeze(operand, 0);
  }
  std::optional<Bias> bias;
  if (mask) {
    bias = bias_of(*mask, operands[0], operands[1].size(-2), options.causal);
    if (mask->dtype() != boolean) operands[0] = without_lost_scores(operands[0], *bias);
    operands.push_back(bias->values);
  }
  if (options.dropout_rate != 0) {
    const Shape weights =
        joined(internal::head(operands[0].shape(), operands[0].rank() - 1), {operands[1].size(-2)});
    if (!bias) operands.push_back(zeros(Shape(weights.size(), 1), f32));
    operands.push_back(random_uniform(options.dropout_key.value(), weights) >=
                       options.dropout_rate);
    attributes.set("rate", options.dropout_rate);
  }
  Tensor output =
      internal::record(internal::Op::attention, {operands.begin(), operands.end()}, attributes);
  if (bias) output = where(bias->sees_no_key, 0, output);
  return q.rank() == 2 ? squeeze(output, 0) : output;
}

namespace internal {

Tensor by_group(const Tensor& x, int64_t groups) {
  return reshape(x, joined(head(x.shape(), x.rank() - 3),
                           {groups, x.dim(-3) / groups * x.size(-2), x.size(-1)}));
}

Tensor grouped_matmul(const Tensor& by_head, const Tensor& shared) {
  return reshape(matmul(by_group(by_head, shared.size(-3)), shared),
                 joined(head(by_head.shape(), by_head.rank() - 1), {shared.size(-1)}));
}

Tensor masked_scores(const Tensor& products, const std::optional<Tensor>& bias, bool causal) {
  const Tensor scores = bias ? products + *bias : products;
  return causal ? hide_later_keys(scores, scores.size(-2), scores.size(-1)) : scores;
}

}  // namespace internal
}  // namespace plait
