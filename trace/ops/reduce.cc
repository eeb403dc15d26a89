#include "plait/trace/ops/reduce.h"

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Op;
using internal::record_reduction;

// As in PyTorch, a scalar may be reduced over "its last axis", so that one function serves vectors
// and scalars under vmap.
bool names_no_axis(const Tensor& x, const internal::Ints& axes) {
  return x.rank() == 0 && (axes == internal::Ints{0} || axes == internal::Ints{-1});
}

// Narrow integers would soon overflow.
Tensor with_room_for_totals(const Tensor& x) {
  return is_float(x.dtype())
             ? x
             : internal::Trace::current().cast_if_needed(x, i64, internal::kRuleCast);
}

Tensor running_totals(Op op, const TensorArg& x, int64_t axis) {
  const Call call(internal::info(op).name, x);
  const Tensor terms = with_room_for_totals(names_no_axis(x, {axis}) ? unsqueeze(x, 0) : Tensor(x));
  return reshape(internal::record(op, {terms}, {{"axis", call.axis(axis, terms)}}), x.shape());
}

IntList every_axis(const char* name, const TensorArg& x) {
  const Call call(name, x);
  return internal::range(x.rank());
}

}  // namespace

Tensor internal::record_reduction(Op op, const TensorArg& x, const IntList& axes, bool keep_axes,
                                  const Attributes& others) {
  const Call call(info(op).name, x);
  const Ints reduced = names_no_axis(x, axes.values()) ? Ints{} : sorted_axes(call, axes, x);
  const Tensor operand = op == Op::sum || op == Op::prod ? with_room_for_totals(x) : Tensor(x);
  const Tensor result = record(op, {operand}, others.with("axes", reduced));
  return keep_axes ? reshape(result, with_ones_at(x.shape(), reduced)) : result;
}

Tensor sum(const TensorArg& x) { return sum(x, every_axis("sum", x)); }
Tensor sum(const TensorArg& x, const IntList& axes, bool keep_axes) {
  return record_reduction(Op::sum, x, axes, keep_axes);
}

Tensor prod(const TensorArg& x) { return prod(x, every_axis("prod", x)); }
Tensor prod(const TensorArg& x, const IntList& axes, bool keep_axes) {
  return record_reduction(Op::prod, x, axes, keep_axes);
}

Tensor cumsum(const TensorArg& x, int64_t axis) { return running_totals(Op::cumsum, x, axis); }
Tensor cumprod(const TensorArg& x, int64_t axis) { return running_totals(Op::cumprod, x, axis); }

Tensor mean(const TensorArg& x) { return mean(x, every_axis("mean", x)); }
Tensor mean(const TensorArg& x, const IntList& axes, bool keep_axes) {
  return record_reduction(Op::mean, x, axes, keep_axes);
}

Tensor amax(const TensorArg& x) { return amax(x, every_axis("amax", x)); }
Tensor amax(const TensorArg& x, const IntList& axes, bool keep_axes) {
  return record_reduction(Op::amax, x, axes, keep_axes);
}

Tensor amin(const TensorArg& x) { return amin(x, every_axis("amin", x)); }
Tensor amin(const TensorArg& x, const IntList& axes, bool keep_axes) {
  return record_reduction(Op::amin, x, axes, keep_axes);
}

Tensor norm2(const TensorArg& x) { return norm2(x, every_axis("norm2", x)); }
Tensor norm2(const TensorArg& x, const IntList& axes, bool keep_axes) {
  return record_reduction(Op::norm2, x, axes, keep_axes);
}

Tensor logsumexp(const TensorArg& x) { return logsumexp(x, every_axis("logsumexp", x)); }
Tensor logsumexp(const TensorArg& x, const IntList& axes, bool keep_axes) {
  return record_reduction(Op::logsumexp, x, axes, keep_axes);
}

Tensor variance(const TensorArg& x) { return variance(x, every_axis("variance", x)); }
Tensor variance(const TensorArg& x, const IntList& axes, const VarianceOptions& options) {
  return record_reduction(Op::variance, x, axes, options.keep_axes,
                          {{"correction", options.correction}});
}

Tensor standard_deviation(const TensorArg& x) {
  return standard_deviation(x, every_axis("standard_deviation", x));
}
Tensor standard_deviation(const TensorArg& x, const IntList& axes, const VarianceOptions& options) {
  return record_reduction(Op::standard_deviation, x, axes, options.keep_axes,
                          {{"correction", options.correction}});
}

// `any` and `all` count, because amax has no value for an empty axis.
Tensor any(const TensorArg& x) { return any(x, every_axis("any", x)); }
Tensor any(const TensorArg& x, const IntList& axes, bool keep_axes) {
  const Call call("any", x);
  return sum(cast(x, boolean), axes, keep_axes) > 0;
}

Tensor all(const TensorArg& x) { return all(x, every_axis("all", x)); }
Tensor all(const TensorArg& x, const IntList& axes, bool keep_axes) {
  const Call call("all", x);
  return sum(!cast(x, boolean), axes, keep_axes) == 0;
}

}  // namespace plait
