#include "plait/trace/ops/vector.h"

#include <optional>

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/matmul.h"
#include "plait/trace/trace.h"

namespace plait {

using internal::Call;
using internal::Op;
using internal::record;

Tensor vector_norm(const TensorArg& x, double order) {
  const Call call("vector_norm", x);
  return vector_norm(x, order, internal::range(x.rank()));
}

Tensor vector_norm(const TensorArg& x, double order, const IntList& axes, bool keep_axes) {
  const Call call("vector_norm", x);
  if (order == 2) return internal::record_reduction(Op::norm2, x, axes, keep_axes);
  return internal::record_reduction(Op::vector_norm, x, axes, keep_axes, {{"order", order}});
}

Tensor normalize(const TensorArg& x, const NormalizeOptions& options) {
  const Call call("normalize", x);
  return record(Op::normalize, {x},
                {{"axis", call.axis(options.axis, x)},
                 {"epsilon", options.epsilon},
                 {"order", options.order}});
}

Tensor cosine_similarity(const TensorArg& a, const Tensor& b,
                         const CosineSimilarityOptions& options) {
  const Call call("cosine_similarity", a);
  const std::optional<Shape> shape = internal::broadcast_shapes(a.shape(), call.type_of(b).shape);
  if (!shape) {
    call.fail("operands are ", to_string(a.type()), " and ", to_string(b.type()),
              ", whose shapes do not broadcast.");
  }
  const Tensor first = broadcast_to(a, *shape);
  return record(Op::cosine_similarity, {first, broadcast_to(b, *shape)},
                {{"axis", call.axis(options.axis, first)}, {"epsilon", options.epsilon}});
}

Tensor dot(const TensorArg& a, const Tensor& b) {
  const Call call("dot", a);
  if (a.rank() != 1 || call.type_of(b).shape != a.shape()) {
    call.fail("operands are ", to_string(a.type()), " and ", to_string(b.type()),
              ", but must be vectors of one length. For matrices, use matmul.");
  }
  return matmul(a, b);
}

Tensor outer(const TensorArg& a, const Tensor& b) {
  const Call call("outer", a);
  if (a.rank() != 1 || call.type_of(b).rank() != 1) {
    call.fail("operands are ", to_string(a.type()), " and ", to_string(b.type()),
              ", but must be vectors.");
  }
  return unsqueeze(a, 1) * b;
}

}  // namespace plait
