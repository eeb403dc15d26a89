#include "plait/trace/ops/loss.h"

#include <utility>

#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Op;
using internal::record;

Tensor reduced(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

Tensor classification_loss(Op op, const TensorArg& scores, const Tensor& labels,
                           const CrossEntropyOptions& options) {
  const Call call(internal::info(op).name, scores);
  const Tensor by_class = move_axis(scores, options.class_axis, -1);
  // The type rule has the message for labels that are not integers.
  if (!options.ignore_label || !is_integer(call.type_of(labels).dtype)) {
    return reduced(record(op, {by_class, labels}), options.reduction);
  }
  // The ignored label need not fit in the labels' own type.
  const Tensor wide = internal::Trace::current().cast_if_needed(labels, i64, internal::kRuleCast);
  const Tensor counts = wide != *options.ignore_label;
  const Tensor losses = record(op, {by_class, where(counts, labels, 0)});
  if (options.reduction != Reduction::mean) {
    return reduced(where(counts, losses, 0), options.reduction);
  }
  return record(Op::masked_mean, {losses, counts}, {{"axes", internal::range(losses.rank())}});
}

// The op holds the reduction, so that one large loss cannot overflow a half type that holds the
// mean.
Tensor pointwise_loss(Op op, const TensorArg& prediction, const Tensor& target, Reduction reduction,
                      internal::Attributes attributes = {}) {
  const Call call(internal::info(op).name, prediction);
  attributes.set("axes", internal::range(reduction == Reduction::none ? 0 : prediction.rank()));
  attributes.set("mean", reduction == Reduction::mean);
  return record(op, {prediction, target}, std::move(attributes));
}

}  // namespace

Tensor cross_entropy(const TensorArg& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  return classification_loss(Op::cross_entropy, logits, labels, options);
}

Tensor nll_loss(const TensorArg& log_probabilities, const Tensor& labels,
                const CrossEntropyOptions& options) {
  return classification_loss(Op::nll_loss, log_probabilities, labels, options);
}

Tensor mse_loss(const TensorArg& prediction, const Tensor& target, Reduction reduction) {
  return pointwise_loss(Op::mse_loss, prediction, target, reduction);
}

Tensor l1_loss(const TensorArg& prediction, const Tensor& target, Reduction reduction) {
  return pointwise_loss(Op::l1_loss, prediction, target, reduction);
}

Tensor huber_loss(const TensorArg& prediction, const Tensor& target, Reduction reduction,
                  double delta) {
  return pointwise_loss(Op::huber_loss, prediction, target, reduction, {{"delta", delta}});
}

Tensor binary_cross_entropy_with_logits(const TensorArg& logits, const Tensor& target,
                                        Reduction reduction) {
  return pointwise_loss(Op::binary_cross_entropy_with_logits, logits, target, reduction);
}

}  // namespace plait
