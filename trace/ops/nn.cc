#include "plait/trace/ops/nn.h"

#include <cmath>
#include <limits>

#include "plait/graph/core/element.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::accumulator_type;
using internal::Call;
using internal::Ints;
using internal::joined;
using internal::Op;
using internal::record;

// How a norm takes its weight and its bias.
struct Parameters {
  const Call& call;
  Shape given_shape;
  Shape operand_shape;  // of the input's rank
  DType default_dtype;

  Tensor operand(const char* name, const std::optional<Tensor>& given, int neutral) const {
    if (!given) return full(operand_shape, neutral, default_dtype);
    check(name, *given);
    return reshape(*given, operand_shape);
  }
  void check(const char* name, const Tensor& given) const {
    const TensorType& type = call.type_of(given);
    if (type.shape != given_shape) {
      call.fail("the ", name, " is ", to_string(type), ", but must have the shape ",
                internal::bracketed(given_shape), ".");
    }
    if (!is_float(type.dtype)) {
      call.fail("the ", name, " is ", to_string(type), ", but must be floats.");
    }
  }
  Tensor scale(const std::optional<Tensor>& weight) const { return operand("weight", weight, 1); }
  Tensor shift(const std::optional<Tensor>& bias) const { return operand("bias", bias, 0); }
};

// The last axes of `x`: one for each of the parameter's, or else just one.
Ints last_axes(const Call& call, const Tensor& x, const std::optional<Tensor>& parameter) {
  const int64_t count = parameter ? call.type_of(*parameter).rank() : 1;
  if (count == 0) call.fail("the weight and the bias need at least one axis.");
  if (count > x.rank()) {
    call.fail("the input is ", to_string(x.type()), ", but needs at least ", count,
              count == 1 ? " axis." : " axes, as its parameters have.");
  }
  return internal::range(x.rank() - count, x.rank());
}

Parameters along_last_axes(const Call& call, const Tensor& x, const Ints& axes, DType dtype) {
  const Shape shape = internal::picked(x.shape(), axes);
  return {call, shape, joined(Ints(axes[0], 1), shape), dtype};
}

Parameters along_channels(const Call& call, const Tensor& x) {
  if (x.rank() < 2) call.fail("the input is ", to_string(x.type()), ", but must be [N, C, ...].");
  const Shape per_channel = joined({1, x.size(1)}, Ints(x.rank() - 2, 1));
  return {call, {x.size(1)}, per_channel, accumulator_type(x.dtype())};
}

Tensor moved_towards(const Tensor& running, const Tensor& statistic, double momentum) {
  const Tensor kept = cast(running, accumulator_type(running.dtype())) * (1 - momentum);
  return stop_gradient(cast(kept + statistic * momentum, running.dtype()));
}

}  // namespace

Tensor group_norm(const TensorArg& x, int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double epsilon) {
  const Call call("group_norm", x);
  if (x.rank() < 2 || groups < 1 || !internal::exact_quotient(x.size(1), groups)) {
    call.fail("the input is ", to_string(x.type()), ", but must be [N, C, ...] with C a multiple ",
              "of the ", groups, " groups.");
  }
  const Dim channels = x.dim(1);
  const Shape spatial = internal::tail(x.shape(), x.rank() - 2);
  const Shape per_channel = joined({1, groups, channels / groups}, Ints(spatial.size(), 1));
  const Parameters parameters = {call, {channels}, per_channel, x.dtype()};
  const Tensor grouped = reshape(x, joined({x.size(0), groups, channels / groups}, spatial));
  const Tensor normalized =
      record(Op::group_norm, {grouped, parameters.scale(weight), parameters.shift(bias)},
             {{"axes", internal::range(2, grouped.rank())}, {"epsilon", epsilon}});
  return reshape(normalized, x.shape());
}

Tensor instance_norm(const TensorArg& x, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, double epsilon) {
  const Call call("instance_norm", x);
  if (x.rank() < 3) {
    call.fail("the input is ", to_string(x.type()),
              ", but must be [N, C, ...] with at least one spatial axis.");
  }
  const Parameters parameters = along_channels(call, x);
  return record(Op::instance_norm, {x, parameters.scale(weight), parameters.shift(bias)},
                {{"axes", internal::range(2, x.rank())}, {"epsilon", epsilon}});
}

BatchNormResult batch_norm_train(const TensorArg& x, const Tensor& running_mean,
                                 const Tensor& running_variance,
                                 const std::optional<Tensor>& weight,
                                 const std::optional<Tensor>& bias,
                                 const BatchNormOptions& options) {
  const Call call("batch_norm_train", x);
  const Parameters parameters = along_channels(call, x);
  parameters.check("running mean", running_mean);
  parameters.check("running variance", running_variance);
  const double momentum = options.momentum;
  if (std::isnan(momentum) || momentum < 0 || momentum > 1) {
    call.fail("the momentum must be in [0, 1], not ", momentum, ".");
  }
  const Ints axes = internal::without(internal::range(x.rank()), {1});
  const int64_t count = internal::product(internal::picked(x.shape(), axes));
  if (count == 1) {
    call.fail("the input ", to_string(x.type()), " has one value for each channel, which has no ",
              "variance.\nFor one sample at a time, use batch_norm_eval or group_norm.");
  }
  const Tensor output =
      record(Op::batch_norm, {x, parameters.scale(weight), parameters.shift(bias)},
             {{"axes", axes}, {"epsilon", options.epsilon}});
  if (count == 0) return {output, stop_gradient(running_mean), stop_gradient(running_variance)};
  // Compiling merges these reductions with those of the op.
  const Tensor wide = cast(x, accumulator_type(x.dtype()));
  BatchNormResult result = {output, moved_towards(running_mean, mean(wide, axes), momentum),
                            moved_towards(running_variance, variance(wide, axes), momentum)};
  if (internal::surely_less(1, count)) return result;
  // The two cases above, for a named size.
  const auto unless_empty = [&](Tensor& moved, const Tensor& running) {
    const Tensor counts = full(running.shape(), count, i64);
    moved = record(
        Op::check, {where(counts == 0, stop_gradient(running), moved), counts != 1},
        {{"message", std::string("batch_norm_train: one value for each channel has no variance")}});
  };
  unless_empty(result.running_mean, running_mean);
  unless_empty(result.running_variance, running_variance);
  return result;
}

Tensor batch_norm_eval(const TensorArg& x, const Tensor& running_mean,
                       const Tensor& running_variance, const std::optional<Tensor>& weight,
                       const std::optional<Tensor>& bias, double epsilon) {
  const Call call("batch_norm_eval", x);
  const Parameters parameters = along_channels(call, x);
  return record(Op::batch_norm_eval,
                {x, parameters.scale(weight), parameters.shift(bias),
                 parameters.operand("running mean", running_mean, 0),
                 parameters.operand("running variance", running_variance, 1)},
                {{"epsilon", epsilon}});
}

Tensor layer_norm(const TensorArg& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double epsilon) {
  const Call call("layer_norm", x);
  const Ints axes = last_axes(call, x, weight ? weight : bias);
  const Parameters parameters = along_last_axes(call, x, axes, x.dtype());
  return record(Op::layer_norm, {x, parameters.scale(weight), parameters.shift(bias)},
                {{"axes", axes}, {"epsilon", epsilon}});
}

Tensor rms_norm(const TensorArg& x, const std::optional<Tensor>& weight,
                std::optional<double> epsilon) {
  const Call call("rms_norm", x);
  const Ints axes = last_axes(call, x, weight);
  const Parameters parameters = along_last_axes(call, x, axes, accumulator_type(x.dtype()));
  const double machine_epsilon = x.dtype() == f64 ? std::numeric_limits<double>::epsilon()
                                                  : std::numeric_limits<float>::epsilon();
  return record(Op::rms_norm, {x, parameters.scale(weight)},
                {{"axes", axes}, {"epsilon", epsilon.value_or(machine_epsilon)}});
}

}  // namespace plait
