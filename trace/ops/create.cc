#include "plait/trace/ops/create.h"

#include "plait/graph/core/buffer.h"
#include "plait/trace/trace.h"

namespace plait {

using internal::Call;
using internal::Op;
using internal::record;

Tensor constant(const Array& value, std::source_location location) {
  const Call call("constant", location);
  return record(Op::constant, {}, {{"value", internal::copy_to_host(value)}});
}

Tensor full(const Shape& shape, Scalar value, DType dtype, std::source_location location) {
  const Call call("full", location);
  if (internal::is_named_size(value)) {
    // The cast gives it a type of its own.
    const Tensor size = internal::Trace::current().weak_scalar(value, i64);
    return record(Op::broadcast,
                  {record(Op::cast, {size},
                          {{"dtype", dtype}, {"reason", std::string(internal::kRuleCast)}})},
                  {{"shape", shape}});
  }
  return record(Op::full, {},
                {{"dtype", dtype}, {"shape", shape}, {"value", internal::to_attribute(value)}});
}

Tensor zeros(const Shape& shape, DType dtype, std::source_location location) {
  const Call call("zeros", location);
  return full(shape, 0, dtype);
}

Tensor ones(const Shape& shape, DType dtype, std::source_location location) {
  const Call call("ones", location);
  return full(shape, 1, dtype);
}

Tensor zeros_like(const TensorArg& x) {
  const Call call("zeros_like", x);
  return full(x.shape(), 0, x.dtype());
}

Tensor ones_like(const TensorArg& x) {
  const Call call("ones_like", x);
  return full(x.shape(), 1, x.dtype());
}

Tensor iota(int64_t size, DType dtype, std::source_location location) {
  const Call call("iota", location);
  return record(Op::iota, {}, {{"dtype", dtype}, {"size", size}});
}

}  // namespace plait
