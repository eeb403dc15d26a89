#include "plait/trace/ops/sort.h"

#include "plait/trace/ops/index.h"
#include "plait/trace/ops/selection.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;

Tensor first_positions(const Tensor& x, int64_t axis, int64_t count, bool descending) {
  return internal::record(internal::Op::argsort, {x},
                          {{"axis", axis}, {"count", count}, {"descending", descending}});
}

ValuesAndIndices with_values(const Tensor& x, int64_t axis, const Tensor& indices) {
  return {gather(x, axis, indices), indices};
}

// `index` has kept the axis.
ValuesAndIndices one_element(const Tensor& x, int64_t axis, const Tensor& index, bool keep_axis) {
  if (x.rank() == 0) return {x, index};
  ValuesAndIndices found = with_values(x, axis, index);
  if (!keep_axis) found = {squeeze(found.values, axis), squeeze(found.indices, axis)};
  return found;
}

}  // namespace

ValuesAndIndices sort(const TensorArg& x, const SortOptions& options) {
  const Call call("sort", x);
  return with_values(x, options.axis, argsort(x, options));
}

Tensor argsort(const TensorArg& x, const SortOptions& options) {
  const Call call("argsort", x);
  const int64_t axis = call.axis(options.axis, x);
  return first_positions(x, axis, x.size(axis), options.descending);
}

ValuesAndIndices top_k(const TensorArg& x, int64_t k, const TopKOptions& options) {
  const Call call("top_k", x);
  const int64_t axis = call.axis(options.axis, x);
  return with_values(x, axis, first_positions(x, axis, k, options.largest));
}

ValuesAndIndices max_with_index(const TensorArg& x, int64_t axis, bool keep_axis) {
  const Call call("max_with_index", x);
  return one_element(x, axis, argmax(x, axis, true), keep_axis);
}

ValuesAndIndices min_with_index(const TensorArg& x, int64_t axis, bool keep_axis) {
  const Call call("min_with_index", x);
  return one_element(x, axis, argmin(x, axis, true), keep_axis);
}

}  // namespace plait
