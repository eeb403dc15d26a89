#include "plait/trace/ops/nn.h"

#include "plait/trace/ops/create.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {

using internal::Call;
using internal::Ints;
using internal::joined;
using internal::Op;
using internal::record;

Tensor softmax(const TensorArg& x, int64_t axis) {
  const Call call("softmax", x);
  return record(Op::softmax, {x}, {{"axis", call.axis(axis, x)}});
}

Tensor log_softmax(const TensorArg& x, int64_t axis) {
  const Call call("log_softmax", x);
  return record(Op::log_softmax, {x}, {{"axis", call.axis(axis, x)}});
}

Tensor group_norm(const TensorArg& x, int64_t groups, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, double epsilon) {
  const Call call("group_norm", x);
  if (x.rank() < 2 || groups < 1 || x.size(1) % groups != 0) {
    call.fail("the input is ", to_string(x.type()), ", but must be [N, C, ...] with C a multiple ",
              "of the ", groups, " groups.");
  }
  const int64_t channels = x.size(1);
  const Shape spatial = internal::tail(x.shape(), x.rank() - 2);
  const Shape per_channel = joined({1, groups, channels / groups}, Ints(spatial.size(), 1));
  const auto parameter = [&](const char* name, const std::optional<Tensor>& given, int neutral) {
    if (!given) return full(per_channel, neutral, x.dtype());
    if (call.type_of(*given).shape != Shape{channels}) {
      call.fail("the ", name, " is ", to_string(given->type()), ", but must have the shape [",
                channels, "].");
    }
    return reshape(*given, per_channel);
  };
  const Tensor grouped = reshape(x, joined({x.size(0), groups, channels / groups}, spatial));
  const Tensor normalized =
      record(Op::group_norm, {grouped, parameter("weight", weight, 1), parameter("bias", bias, 0)},
             {{"axes", internal::range(2, grouped.rank())}, {"epsilon", epsilon}});
  return reshape(normalized, x.shape());
}

Tensor cross_entropy(const TensorArg& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  const Call call("cross_entropy", logits);
  const Tensor losses =
      record(Op::cross_entropy, {move_axis(logits, options.class_axis, -1), labels});
  if (options.reduction == Reduction::none) return losses;
  return options.reduction == Reduction::mean ? mean(losses) : sum(losses);
}

}  // namespace plait
