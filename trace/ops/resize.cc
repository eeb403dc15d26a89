#include "plait/trace/ops/resize.h"

#include "plait/trace/trace.h"

namespace plait {

using internal::Call;
using internal::Op;
using internal::record;

Tensor upsample_nearest(const TensorArg& x, const Shape& size) {
  const Call call("upsample_nearest", x);
  return record(Op::upsample_nearest, {x}, {{"size", size}});
}

Tensor upsample_linear(const TensorArg& x, const Shape& size, const UpsampleOptions& options) {
  const Call call("upsample_linear", x);
  return record(Op::upsample_linear, {x},
                {{"align_corners", options.align_corners}, {"size", size}});
}

Tensor adaptive_avg_pool(const TensorArg& x, const Shape& size) {
  const Call call("adaptive_avg_pool", x);
  return record(Op::adaptive_avg_pool, {x}, {{"size", size}});
}

}  // namespace plait
