// Decompositions of reductions, softmax, normalisation and losses. Each statement records at most
// one chain of ops, since C++ leaves the order of a call's arguments open.
#include <algorithm>
#include <cmath>

#include "plait/rewrite/decompose/named_sizes.h"
#include "plait/rewrite/decompose/rules.h"
#include "plait/trace/ops.h"

namespace plait::internal::decompositions {
namespace {

constexpr bool kKeepAxes = true;

Tensor average(const Tensor& x, const Ints& axes, bool keep_axes) {
  return sum(x, axes, keep_axes) / as_number(product(picked(x.shape(), axes)));
}

// Sums over the axes along which `shape`, of the same rank, was broadcast.
Tensor sum_to(const Tensor& x, const Shape& shape) {
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.shape()[axis]) axes.push_back(axis);
  }
  return axes.empty() ? x : sum(x, axes, kKeepAxes);
}

struct SoftmaxTerms {
  Tensor largest;
  Tensor shifted;
  Tensor exponentials;
  Tensor total;

  // One division for each row, since a division costs as much as the exponential.
  Tensor probabilities() const { return exponentials * (1 / total); }
};

SoftmaxTerms softmax_terms(const Tensor& x, int64_t axis) {
  // The shift cancels in every result, so it needs no derivative.
  const Tensor largest = stop_gradient(largest_of(x, {axis}));
  const Tensor lowered = x - largest;
  const Tensor exponentials = exp(lowered);
  return {largest, lowered, exponentials, sum(exponentials, axis, kKeepAxes)};
}

// True at each label's class. A label out of range fails the run instead of matching nothing.
Tensor label_mask(const Tensor& labels, int64_t classes) {
  const Tensor checked = unsqueeze(record(Op::check_index, {labels}, {{"size", classes}}), -1);
  return iota(classes) == checked;
}

struct Standardised {
  Tensor value;
  Tensor inverse_deviation;
};

Standardised with_unit_mean_square(const Tensor& x, const Attributes& attributes) {
  const Tensor mean_square = average(x * x, attributes.ints("axes"), kKeepAxes);
  const Tensor inverse_deviation = rsqrt(mean_square + attributes.real("epsilon"));
  return {x * inverse_deviation, inverse_deviation};
}

// Two passes, because E[x^2] - E[x]^2 cancels when the mean is large.
Standardised standardise(const Tensor& x, const Attributes& attributes) {
  return with_unit_mean_square(x - average(x, attributes.ints("axes"), kKeepAxes), attributes);
}

// The inner `where` keeps the infinite slope of sqrt at zero out of every derivative.
Tensor root_that_is_flat_at_zero(const Tensor& x) {
  const Tensor is_zero = x == 0;
  return where(is_zero, 0, sqrt(where(is_zero, 1, x)));
}

Tensor length(const Tensor& x, double order, const Ints& axes) {
  if (order == 2) return root_that_is_flat_at_zero(sum(x * x, axes));
  const Tensor magnitudes = abs(x);
  if (order == 1 || x.type().num_elements() == 0) return sum(magnitudes, axes);
  if (std::isinf(order)) return amax(never_empty(magnitudes, axes, 0), axes);
  // In units of the largest magnitude, the powers neither overflow nor all vanish.
  const Tensor largest = amax(never_empty(stop_gradient(magnitudes), axes, 0), axes, kKeepAxes);
  const Tensor is_zero = largest == 0;
  const Tensor unit = where(logical_or(is_zero, !is_finite(largest)), 1, largest);
  const Tensor total = sum(pow(magnitudes / unit, order), axes, kKeepAxes);
  const Tensor root = pow(where(is_zero, 1, total), 1 / order);
  return reshape(where(is_zero, 0, root * unit), without(x.shape(), axes));
}

Tensor with_unit_length(const Tensor& x, double order, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  return x / unsqueeze(maximum(length(x, order, {axis}), attributes.real("epsilon")), axis);
}

}  // namespace

Tensors mean(const Tensors& operands, const Attributes& attributes) {
  return {average(operands[0], attributes.ints("axes"), !kKeepAxes)};
}

Tensors masked_mean(const Tensors& operands, const Attributes& attributes) {
  const Ints& axes = attributes.ints("axes");
  const Tensor& mask = operands[1];
  const Tensor total = sum(where(mask, operands[0], 0), axes);
  return {total / cast(sum(mask, axes), total.dtype())};
}

Tensors norm2(const Tensors& operands, const Attributes& attributes) {
  return {root_that_is_flat_at_zero(sum(operands[0] * operands[0], attributes.ints("axes")))};
}

Tensors logsumexp(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const Ints& axes = attributes.ints("axes");
  if (x.type().num_elements() == 0) return {log(sum(x, axes))};
  const Tensor largest = stop_gradient(largest_of(x, axes));
  // An infinite shift would turn an infinite result into NaN.
  const Tensor shift = where(is_finite(largest), largest, 0);
  const Tensor total = sum(exp(x - shift), axes, kKeepAxes);
  return {reshape(log(total) + shift, without(x.shape(), axes))};
}

Tensors variance(const Tensors& operands, const Attributes& attributes) {
  const Tensor& x = operands[0];
  const Ints& axes = attributes.ints("axes");
  const Dim freedom = Dim(product(picked(x.shape(), axes))) - attributes.integer("correction");
  const Tensor centred = x - average(x, axes, kKeepAxes);
  return {sum(centred * centred, axes) / as_number(max(freedom, 0))};
}

Tensors standard_deviation(const Tensors& operands, const Attributes& attributes) {
  return {root_that_is_flat_at_zero(variance(operands, attributes)[0])};
}

Tensors linear(const Tensors& operands, const Attributes& attributes) {
  const Tensor product = record(Op::dot_general, {operands[0], operands[1]}, attributes);
  return {record(Op::bias_add, {product, operands[2]})};
}

Tensors softmax(const Tensors& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  if (operands[0].shape()[axis] == 0) return operands;
  const SoftmaxTerms terms = softmax_terms(operands[0], axis);
  return {terms.probabilities()};
}

Tensors softmax_backward(const Tensors& operands, const Attributes& attributes) {
  const Tensor& cotangent = operands[0];
  const Tensor& result = operands[1];
  return {result * (cotangent - sum(cotangent * result, attributes.integer("axis"), kKeepAxes))};
}

Tensors log_softmax(const Tensors& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  if (operands[0].shape()[axis] == 0) return operands;
  const SoftmaxTerms terms = softmax_terms(operands[0], axis);
  return {terms.shifted - log(terms.total)};
}

Tensors log_softmax_backward(const Tensors& operands, const Attributes& attributes) {
  const Tensor& cotangent = operands[0];
  const Tensor& result = operands[1];
  const Tensor total = sum(cotangent, attributes.integer("axis"), kKeepAxes);
  return {cotangent - exp(result) * total};
}

Tensors group_norm(const Tensors& operands, const Attributes& attributes) {
  const Tensor& scale = operands[1];
  const Tensor& shift = operands[2];
  return {standardise(operands[0], attributes).value * scale + shift};
}

Tensors group_norm_backward(const Tensors& operands, const Attributes& attributes) {
  const Tensor& cotangent = operands[0];
  const Tensor& scale = operands[2];
  const Ints& axes = attributes.ints("axes");
  const Standardised x = standardise(operands[1], attributes);
  if (product(picked(scale.shape(), axes)) == 1) {
    // As in a batch norm. Two sums then serve all three cotangents.
    const Scalar count = as_number(product(picked(cotangent.shape(), axes)));
    const Tensor plain = sum(cotangent, axes, kKeepAxes);
    const Tensor weighted = sum(cotangent * x.value, axes, kKeepAxes);
    const Tensor centred = cotangent - plain / count;
    const Tensor projected = centred - x.value * (weighted / count);
    return {projected * (x.inverse_deviation * scale), sum_to(weighted, scale.shape()),
            sum_to(plain, scale.shape())};
  }
  const Tensor scaled = cotangent * scale;
  const Tensor through_mean = average(scaled, axes, kKeepAxes);
  const Tensor through_variance = average(scaled * x.value, axes, kKeepAxes);
  const Tensor centred = scaled - through_mean;
  return {(centred - x.value * through_variance) * x.inverse_deviation,
          sum_to(cotangent * x.value, scale.shape()), sum_to(cotangent, scale.shape())};
}

Tensors layer_norm(const Tensors& x, const Attributes& a) { return group_norm(x, a); }
Tensors instance_norm(const Tensors& x, const Attributes& a) { return group_norm(x, a); }
Tensors batch_norm(const Tensors& x, const Attributes& a) { return group_norm(x, a); }
Tensors layer_norm_backward(const Tensors& x, const Attributes& a) {
  return group_norm_backward(x, a);
}
Tensors instance_norm_backward(const Tensors& x, const Attributes& a) {
  return group_norm_backward(x, a);
}
Tensors batch_norm_backward(const Tensors& x, const Attributes& a) {
  return group_norm_backward(x, a);
}

Tensors rms_norm(const Tensors& operands, const Attributes& attributes) {
  return {with_unit_mean_square(operands[0], attributes).value * operands[1]};
}

Tensors rms_norm_backward(const Tensors& operands, const Attributes& attributes) {
  const Tensor& cotangent = operands[0];
  const Tensor& scale = operands[2];
  const Standardised x = with_unit_mean_square(operands[1], attributes);
  const Tensor scaled = cotangent * scale;
  const Tensor through_mean_square = average(scaled * x.value, attributes.ints("axes"), kKeepAxes);
  return {(scaled - x.value * through_mean_square) * x.inverse_deviation,
          sum_to(cotangent * x.value, scale.shape())};
}

Tensors batch_norm_eval(const Tensors& operands, const Attributes& attributes) {
  const Tensor centred = operands[0] - operands[3];
  const Tensor slope = rsqrt(operands[4] + attributes.real("epsilon")) * operands[1];
  return {centred * slope + operands[2]};
}

Tensors vector_norm(const Tensors& operands, const Attributes& attributes) {
  return {length(operands[0], attributes.real("order"), attributes.ints("axes"))};
}

Tensors normalize(const Tensors& operands, const Attributes& attributes) {
  return {with_unit_length(operands[0], attributes.real("order"), attributes)};
}

Tensors cosine_similarity(const Tensors& operands, const Attributes& attributes) {
  const Tensor first = with_unit_length(operands[0], 2, attributes);
  return {sum(first * with_unit_length(operands[1], 2, attributes), attributes.integer("axis"))};
}

Tensors cross_entropy(const Tensors& operands, const Attributes&) {
  const Tensor& logits = operands[0];
  const Tensor& labels = operands[1];
  const SoftmaxTerms terms = softmax_terms(logits, -1);
  const Tensor is_label = label_mask(labels, logits.shape().back());
  const Tensor margin = terms.largest - sum(where(is_label, logits, 0), -1, kKeepAxes);
  return {reshape(margin + log(terms.total), labels.shape())};
}

Tensors cross_entropy_backward(const Tensors& operands, const Attributes&) {
  const Tensor cotangent = unsqueeze(operands[0], -1);
  const Tensor& logits = operands[1];
  const SoftmaxTerms terms = softmax_terms(logits, -1);
  const Tensor is_label = label_mask(operands[2], logits.shape().back());
  const Tensor probabilities = terms.probabilities();
  return {where(is_label, probabilities - 1, probabilities) * cotangent};
}

Tensors nll_loss(const Tensors& operands, const Attributes&) {
  const Tensor is_label = label_mask(operands[1], operands[0].shape().back());
  return {-sum(where(is_label, operands[0], 0), -1)};
}

}  // namespace plait::internal::decompositions
