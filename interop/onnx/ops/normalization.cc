// Norms, and the two classification losses. Statistics are in f32 or wider, whatever `stash_type`
// asks for.
#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

double epsilon_of(Operation& op) { return op.real("epsilon", 1e-5F); }

Results convert_batch_norm(Operation& op) {
  const Tensor x = op.floats(0);
  const Tensor scale = op.input(1);
  const Tensor shift = op.input(2);
  const Tensor old_mean = op.input(3);
  const Tensor old_variance = op.input(4);
  const double momentum = op.real("momentum", 0.9F);
  if (!op.flag("spatial", true)) refuse("spatial=0 is not supported.");
  if (op.opset() < 7 && !op.flag("is_test")) refuse("is_test=0 is not supported.");
  // A vector is a batch of one channel.
  const Tensor batch = x.rank() == 1 ? unsqueeze(x, 1) : x;
  check_rank(batch, 2);
  if (!op.flag("training_mode")) {
    return reshape(batch_norm_eval(batch, old_mean, old_variance, scale, shift, epsilon_of(op)),
                   x.shape());
  }
  const Tensor y =
      batch_norm_train(batch, old_mean, old_variance, scale, shift, {.epsilon = epsilon_of(op)})
          .output;
  // Unlike in PyTorch, the running variance is the biased one.
  const auto moved = [&](const Tensor& old, const Tensor& statistic) {
    const Tensor kept = wide(old) * momentum;
    return stop_gradient(as(kept + statistic * (1 - momentum), old.dtype()));
  };
  const Ints axes = without(range(batch.rank()), {1});
  return Tensors{reshape(y, x.shape()), moved(old_mean, mean(wide(batch), axes)),
                 moved(old_variance, variance(wide(batch), axes, {.correction = 0}))};
}

Results convert_instance_norm(Operation& op) {
  return instance_norm(op.floats(0), op.input(1), op.input(2), epsilon_of(op));
}

Results convert_group_norm(Operation& op) {
  op.ignore("stash_type");
  const Tensor x = op.floats(0);
  check_rank(x, 2);
  const int64_t groups = checked_number(op.integer("num_groups"), "num_groups", 1);
  // Opset 18 has one for each group.
  const auto parameter = [&](size_t index) {
    if (op.opset() >= 21) return op.input(index);
    check_has_shape(op.input(index), {groups}, "a scale or bias");
    return repeat_interleave(op.input(index), Dim(x.size(1)) / groups, 0);
  };
  const Tensor scale = parameter(1);
  return group_norm(x, groups, scale, parameter(2), epsilon_of(op));
}

Ints normalized_axes(Operation& op) {
  const int64_t rank = op.floats(0).rank();
  return range(axis_in(op.integer("axis", -1), rank), rank);
}

// A scale or a shift with the rank of `x`, as Plait's norms take them.
Tensor parameter_for(const Tensor& x, const Tensor& given) {
  check_broadcasts_to(given, x.shape(), "a scale or bias");
  return reshape(given, joined(Ints(x.rank() - given.rank(), 1), given.shape()));
}

Results convert_layer_norm(Operation& op) {
  const Tensor x = op.input(0);
  const Ints axes = normalized_axes(op);
  const double epsilon = epsilon_of(op);
  const DType stash = op.dtype("stash_type", f32);
  const Tensor scale = parameter_for(x, op.input(1));
  const Tensor shift =
      op.has_input(2) ? parameter_for(x, op.input(2)) : zeros(scale.shape(), x.dtype());
  check_one_type({x, scale, shift});
  const Shape shape = broadcast_shapes(scale.shape(), shift.shape()).value();
  const Tensor y =
      record(Op::layer_norm, {x, broadcast_to(scale, shape), broadcast_to(shift, shape)},
             {{"axes", axes}, {"epsilon", epsilon}});
  if (op.output_count() == 1) return y;
  const Tensor spread = variance(wide(x), axes, {.correction = 0, .keep_axes = true});
  return Tensors{y, as(mean(wide(x), axes, true), stash), as(rsqrt(spread + epsilon), stash)};
}

Results convert_rms_norm(Operation& op) {
  op.ignore("stash_type");
  const Ints axes = normalized_axes(op);
  const Tensor scale = parameter_for(op.input(0), op.floats(1));
  const Tensor x = as(op.input(0), promote_types(op.input(0).dtype(), scale.dtype()));
  return as(record(Op::rms_norm, {x, scale}, {{"axes", axes}, {"epsilon", epsilon_of(op)}}),
            scale.dtype());
}

Results convert_mean_variance_norm(Operation& op) {
  const Tensor x = wide(op.floats(0));
  Ints axes = axes_in(op.ints("axes", Ints{0, 2, 3}), x.rank());
  if (axes.empty()) axes = range(x.rank());
  const Tensor centered = x - mean(x, axes, true);
  const Tensor spread = standard_deviation(x, axes, {.correction = 0, .keep_axes = true});
  return as(centered / (spread + op.real("epsilon", 1e-9F)), op.input(0).dtype());
}

Results convert_lp_norm(Operation& op) {
  Tensor x = wide(op.floats(0));
  const int64_t axis = axis_in(op.integer("axis", -1), x.rank());
  const auto order = static_cast<double>(op.integer("p", 2));
  const auto over = [&](const Tensor& size) { return x / where(size == 0, 1, size); };
  // Scaling first keeps the squares in range.
  x = over(stop_gradient(vector_norm(x, kInfinity, axis, true)));
  return as(over(vector_norm(x, order, axis, true)), op.input(0).dtype());
}

Results convert_lrn(Operation& op) {
  const Tensor x = wide(op.floats(0));
  check_rank(x, 2);
  const int64_t size = checked_number(op.integer("size"), "size", 1);
  const Tensor squares = pad_or_crop(move_axis(x * x, 1, -1), {(size - 1) / 2}, {size / 2});
  const Tensor local_mean = move_axis(avg_pool1d(squares, size, {.stride = 1}), -1, 1);
  const Tensor base = local_mean * op.real("alpha", 1e-4F) + op.real("bias", 1);
  return as(x / pow(base, op.real("beta", 0.75F)), op.input(0).dtype());
}

// In the type of `scores`, which are log probabilities.
Tensor likelihood_loss(Operation& op, const Tensor& scores) {
  const Tensor labels = op.input(1);
  const std::string how = op.choice("reduction", {"mean", "sum", "none"});
  CrossEntropyOptions options = {.reduction = how == "mean"  ? Reduction::mean
                                              : how == "sum" ? Reduction::sum
                                                             : Reduction::none,
                                 .class_axis = 1};
  if (op.has("ignore_index")) options.ignore_label = op.integer("ignore_index");
  if (!op.has_input(2)) return nll_loss(scores, labels, options);

  check_one_type({op.input(0), op.input(2)});
  check_has_shape(op.input(2), {scores.size(1)}, "the weights");
  options.reduction = Reduction::none;
  const Tensor losses = nll_loss(wide(scores), labels, options);
  const Tensor counts = options.ignore_label ? as(labels, i64) != *options.ignore_label
                                             : ones(labels.shape(), boolean);
  const Tensor rows = where(counts, labels, 0);
  const Tensor weights = where(counts, take(wide(op.input(2)), 0, rows), 0);
  Tensor result = losses * weights;
  if (how != "none") result = sum(result);
  return as(how == "mean" ? result / sum(weights) : result, scores.dtype());
}

Results convert_cross_entropy(Operation& op) {
  const DType dtype = op.floats(0).dtype();
  const Tensor scores = precise_log_softmax(wide(op.input(0)), 1);
  return Tensors{as(likelihood_loss(op, scores), dtype), as(scores, dtype)};
}

}  // namespace

Converters normalization_converters() {
  return {
      {"BatchNormalization", 1, convert_batch_norm},
      {"GroupNormalization", 18, convert_group_norm},
      {"InstanceNormalization", 1, convert_instance_norm},
      {"LRN", 1, convert_lrn},
      {"LayerNormalization", 17, convert_layer_norm},
      {"LpNormalization", 1, convert_lp_norm},
      {"MeanVarianceNormalization", 9, convert_mean_variance_norm},
      {"NegativeLogLikelihoodLoss", 12,
       [](Operation& op) -> Results { return likelihood_loss(op, op.floats(0)); }},
      {"RMSNormalization", 23, convert_rms_norm},
      {"SoftmaxCrossEntropyLoss", 12, convert_cross_entropy},
  };
}

}  // namespace plait::internal::onnx
