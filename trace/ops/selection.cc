#include "plait/trace/ops/selection.h"

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Op;

void require_integers(const Call& call, const char* name, const Tensor& x) {
  if (!is_integer(call.type_of(x).dtype)) {
    call.fail("the ", name, " are ", to_string(x.type()), ", but must be integers.");
  }
}

Tensor position_of(const Call& call, Op extremum, const Tensor& x, int64_t axis, bool keep_axis) {
  // As in the other reductions, a scalar has a "last axis".
  if (x.rank() == 0 && (axis == 0 || axis == -1)) return zeros({}, i64);
  axis = call.axis(axis, x);
  const int64_t size = x.size(axis);
  if (size == 0) call.fail("axis ", axis, " of ", to_string(x.type()), " is empty.");

  Tensor wins = x == (extremum == Op::amax ? amax(x, axis, true) : amin(x, axis, true));
  // Where there is a NaN the extremum is NaN too, and equals nothing.
  if (is_float(x.dtype())) wins = logical_or(wins, is_nan(x));
  Shape along_axis(x.rank(), 1);
  along_axis[axis] = size;
  return amin(where(wins, reshape(iota(size), along_axis), size), axis, keep_axis);
}

Tensor flat_position_of(const Call& call, Op extremum, const Tensor& x) {
  if (x.type().num_elements() == 0) call.fail(to_string(x.type()), " is empty.");
  return position_of(call, extremum, flatten(x), 0, false);
}

// For each element of the last two axes, the diagonal that it lies on.
Tensor diagonal_numbers(const Call& call, const Tensor& x) {
  if (x.rank() < 2) call.fail("the input is ", to_string(x.type()), ", but needs two axes.");
  const Tensor rows = unsqueeze(iota(x.size(-2)), 1);
  return iota(x.size(-1)) - rows;
}

// Not a product with the mask, which would let NaN and infinity through.
Tensor zero_unless(const Tensor& keep, const Tensor& x) {
  return x.dtype() == boolean ? logical_and(keep, x) : where(keep, x, 0);
}

}  // namespace

Tensor embedding(const TensorArg& table, const Tensor& ids, const EmbeddingOptions& options) {
  const Call call("embedding", table);
  if (table.rank() != 2) {
    call.fail("the table is ", to_string(table.type()), ", but must be [rows, width].");
  }
  require_integers(call, "ids", ids);
  Tensor rows = take(table, 0, ids);
  if (!options.padding_id) return rows;

  const Dim padding = internal::padding_row(call, table, *options.padding_id);
  // As i64, since the ids' own type may be too narrow for the padding id.
  const Tensor is_padding = cast(ids, i64) == padding;
  const Tensor frozen = stop_gradient(rows);
  return where(unsqueeze(is_padding, -1), frozen, rows);
}

Tensor one_hot(const TensorArg& indices, int64_t classes, DType dtype) {
  const Call call("one_hot", indices);
  require_integers(call, "indices", indices);
  if (classes < 1) call.fail("there are ", classes, " classes, but must be at least 1.");
  const Tensor checked =
      unsqueeze(internal::record(Op::check_index, {indices}, {{"size", classes}}), -1);
  return cast(checked == iota(classes), dtype);
}

Tensor argmax(const TensorArg& x) { return flat_position_of(Call("argmax", x), Op::amax, x); }
Tensor argmax(const TensorArg& x, int64_t axis, bool keep_axis) {
  return position_of(Call("argmax", x), Op::amax, x, axis, keep_axis);
}

Tensor argmin(const TensorArg& x) { return flat_position_of(Call("argmin", x), Op::amin, x); }
Tensor argmin(const TensorArg& x, int64_t axis, bool keep_axis) {
  return position_of(Call("argmin", x), Op::amin, x, axis, keep_axis);
}

Tensor tril(const TensorArg& x, int64_t diagonal) {
  const Call call("tril", x);
  return zero_unless(diagonal_numbers(call, x) <= diagonal, x);
}

Tensor triu(const TensorArg& x, int64_t diagonal) {
  const Call call("triu", x);
  return zero_unless(diagonal_numbers(call, x) >= diagonal, x);
}

}  // namespace plait
