#include "plait/trace/ops/collective.h"

#include "plait/trace/trace.h"

namespace plait {

using internal::Call;
using internal::Op;
using internal::record;

Tensor all_reduce(const TensorArg& x, int64_t ranks) {
  const Call call("all_reduce", x);
  return record(Op::all_reduce, {x}, {{"counts_once", false}, {"ranks", ranks}});
}

Tensor all_gather(const TensorArg& x, int64_t ranks, int64_t axis) {
  const Call call("all_gather", x);
  return record(Op::all_gather, {x},
                {{"axis", call.axis(axis, x)}, {"counts_once", false}, {"ranks", ranks}});
}

Tensor reduce_scatter(const TensorArg& x, int64_t ranks, int64_t axis) {
  const Call call("reduce_scatter", x);
  return record(Op::reduce_scatter, {x}, {{"axis", call.axis(axis, x)}, {"ranks", ranks}});
}

}  // namespace plait
