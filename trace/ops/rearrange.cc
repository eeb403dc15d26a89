#include "plait/trace/ops/rearrange.h"

#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Ints;

// Copies `x` along a new axis at `position`, and merges that with the axis that was `axis`.
Tensor repeat(const Call& call, const Tensor& x, int64_t count, int64_t axis, int64_t position) {
  if (count < 0) call.fail("the count must not be negative, but is ", count, ".");
  if (count == 1) return x;
  const Shape copies = internal::inserted(x.shape(), position, count);
  return flatten(broadcast_to(unsqueeze(x, position), copies), axis, axis + 1);
}

}  // namespace

std::vector<Tensor> split(const TensorArg& x, const std::vector<int64_t>& sizes, int64_t axis) {
  const Call call("split", x);
  axis = call.axis(axis, x);
  std::vector<Tensor> parts;
  Dim start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || internal::surely_less(x.size(axis) - start, size)) break;
    parts.push_back(slice(x, axis, start, start + size));
    start = start + size;
  }
  if (parts.size() != sizes.size() || start.code() != x.size(axis)) {
    call.fail("the sizes ", internal::bracketed(sizes), " do not make up axis ", axis, " of ",
              to_string(x.type()), ".");
  }
  return parts;
}

std::vector<Tensor> chunk(const TensorArg& x, int64_t count, int64_t axis) {
  const Call call("chunk", x);
  axis = call.axis(axis, x);
  if (count < 1 ||
      !internal::exact_quotient(x.size(axis), internal::fixed_size(count, "the count"))) {
    call.fail("axis ", axis, " of ", to_string(x.type()), " has no ", count,
              " equal parts. For unequal ones, use split.");
  }
  return split(x, Ints(count, (x.dim(axis) / count).code()), axis);
}

Tensor tile(const TensorArg& x, const std::vector<int64_t>& counts) {
  const Call call("tile", x);
  Tensor result = x;
  while (result.rank() < std::ssize(counts)) result = unsqueeze(result, 0);
  int64_t axis = result.rank() - std::ssize(counts);
  for (const int64_t count : counts) {
    result = repeat(call, result, count, axis, axis);
    ++axis;
  }
  return result;
}

Tensor repeat_interleave(const TensorArg& x, int64_t count, int64_t axis) {
  const Call call("repeat_interleave", x);
  axis = call.axis(axis, x);
  return repeat(call, x, count, axis, axis + 1);
}

Tensor roll(const TensorArg& x, int64_t shift, int64_t axis) {
  const Call call("roll", x);
  axis = call.axis(axis, x);
  const int64_t size = x.size(axis);
  if (internal::is_named(size) || internal::is_named(shift))
    return take(x, axis, remainder(iota(size) - shift, size));
  if (size == 0 || shift % size == 0) return x;
  const int64_t cut = -(shift % size);  // where it is negative, slice counts from the end
  return concat({slice(x, axis, cut), slice(x, axis, 0, cut)}, axis);
}

}  // namespace plait
