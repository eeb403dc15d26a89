#include "plait/trace/ops/segments.h"

#include <limits>

#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/checked.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/cumulative.h"
#include "plait/trace/ops/elementwise.h"
#include "plait/trace/ops/index.h"
#include "plait/trace/ops/reduce.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/ops/sort.h"
#include "plait/trace/trace.h"

namespace plait {
namespace {

using internal::Call;
using internal::Tensors;

// How many of the `indices` for which `counted` holds name each place along the last axis.
Tensor counts(const Shape& shape, const Tensor& indices, const Tensor& counted) {
  const Tensor none = zeros(shape, i64);
  return scatter_add(none, -1, indices, cast(counted, i64));
}

// All along the last axis.
struct Segments {
  Tensor x;
  Tensor keeps;  // where an element of `x` takes part
  Tensor indices;
  Tensor updates;

  Tensor sum() const { return scatter_add(where(keeps, x, 0), -1, indices, updates); }

  Tensor mean() const {
    const Tensor others = counts(x.shape(), indices, ones({}, boolean));
    const Tensor count = others + cast(keeps, i64);
    const Tensor total = sum();
    return is_float(x.dtype()) ? total / count : cast(floor_divide(total, count), x.dtype());
  }

  // Without a division, so that zeros get their exact gradients.
  Tensor product() const {
    const auto combine = [](const Tensors& earlier, const Tensors& later) -> Tensors {
      return {later[0], where(earlier[0] == later[0], earlier[1], 1) * later[1]};
    };
    const auto [sorted, order] = sort(indices);
    const Tensor products =
        internal::associative_scan(combine, {sorted, gather(updates, -1, order)})[1];
    const Tensor own = where(keeps, x, 1);
    return own * scatter(ones_like(x), -1, sorted, products);
  }

  Tensor extreme(bool is_max) const {
    // The last update wins, and a NaN is sorted last.
    const bool has_nans = is_float(x.dtype());
    const Tensor order =
        argsort(has_nans && !is_max ? -updates : updates, {.descending = !has_nans && !is_max});
    const Tensor places = gather(indices, -1, order);
    Tensor best = scatter(x, -1, places, gather(updates, -1, order));
    best = where(keeps, is_max ? maximum(x, best) : minimum(x, best), best);
    if (!has_nans) return best;

    // The mean of the ties, as the best plus their gaps to it, which are 0.
    best = stop_gradient(best);
    const Tensor is_tied = updates == gather(best, -1, indices);
    const Tensor own_is_tied = logical_and(keeps, x == best);
    const Tensor others = counts(x.shape(), indices, is_tied);
    const Tensor ties = others + cast(own_is_tied, i64);
    const Tensor anchor = where(is_finite(best), best, 0);
    const Tensor gaps = where(is_tied, gather(anchor, -1, indices) - updates, 0);
    return anchor - Segments{anchor - x, own_is_tied, indices, gaps}.sum() / ties;
  }

  Tensor reduced(Combiner combiner) const {
    if (combiner == Combiner::sum) return sum();
    if (combiner == Combiner::mean) return mean();
    return combiner == Combiner::prod ? product() : extreme(combiner == Combiner::max);
  }
};

// The bag of each of `count` ids.
Tensor bags_of(const Tensor& offsets, Dim count) {
  const Tensor starts = cast(offsets, i64);
  const Dim size = starts.size(0);
  const Tensor places = iota(size);
  const Tensor before = take(starts, 0, maximum(places - 1, 0));
  const Tensor ascends = starts >= before;
  const Tensor is_inside = starts <= where(places == 0, 0, count);
  const Tensor valid = checked(starts, logical_and(ascends, is_inside),
                               "the offsets do not part the ids of an embedding_bag");
  const Tensor marks = counts({count + 1}, valid, ones({}, boolean));
  return cumsum(slice(marks, 0, 0, count), 0) - 1;
}

// Of each bag's rows. A row's slot is its bag, or `size` if it is left out.
Tensor first_largest(const Tensor& rows, const Tensor& slots, Dim size) {
  const Tensor places = iota(rows.size(0));
  const Tensor last_slots = flip(slots, 0);
  const Tensor last_places = flip(places, 0);
  const Tensor firsts = scatter(zeros({size + 1}, i64), 0, last_slots, last_places);
  const Tensor is_later = unsqueeze(take(firsts, 0, slots) != places, 1);
  const Tensor keys =
      where(logical_and(is_nan(rows), is_later), -std::numeric_limits<double>::infinity(), rows);
  const Tensor order = flip(argsort(keys, {.axis = 0, .descending = true}), 0);
  const Tensor empty = zeros({size + 1, rows.size(1)}, rows.dtype());
  const Tensor targets = take(slots, 0, order);
  return slice(scatter(empty, 0, targets, gather(rows, 0, order)), 0, 0, size);
}

void check_bags(const Call& call, const Tensor& table, const Tensor& ids, const Tensor& offsets,
                const EmbeddingBagOptions& options) {
  if (table.rank() != 2 || !is_float(table.dtype())) {
    call.fail("the table is ", to_string(table.type()), ", but must be floats [rows, width].");
  }
  for (const Tensor& vector : {ids, offsets}) {
    if (!is_integer(call.type_of(vector).dtype) || vector.rank() != 1) {
      call.fail("the ids and the offsets must be vectors of integers, not ",
                to_string(vector.type()), ".");
    }
  }
  if (options.combiner == Combiner::prod || options.combiner == Combiner::min) {
    call.fail("the combiner must be sum, mean or max.");
  }
  if (options.weights && (options.combiner != Combiner::sum ||
                          call.type_of(*options.weights).shape != Shape(ids.shape()))) {
    call.fail("weights need the combiner sum, and the shape of the ids.");
  }
}

}  // namespace

Tensor scatter_reduce(const TensorArg& x, int64_t axis, const Tensor& indices,
                      const Tensor& updates, Combiner combiner,
                      const ScatterReduceOptions& options) {
  const Call call("scatter_reduce", x);
  axis = call.axis(axis, x);
  const DType dtype = promote_types(x.dtype(), call.type_of(updates).dtype);
  if (dtype == boolean) call.fail("it needs numbers, not bools.");
  if (!is_integer(call.type_of(indices).dtype) || indices.rank() != x.rank()) {
    call.fail("the indices are ", to_string(indices.type()),
              ", but must be integers with the rank of ", to_string(x.type()), ".");
  }
  Shape shape = x.shape();
  shape[axis] = indices.size(axis);
  const auto lined_up = [&](const Tensor& operand, const Shape& full_shape) {
    if (internal::broadcast_shapes(operand.shape(), full_shape) != full_shape) {
      call.fail("the indices and the updates must broadcast to ", internal::bracketed(full_shape),
                ", and ", to_string(operand.type()), " does not.");
    }
    return swap_axes(broadcast_to(operand, full_shape), axis, -1);
  };
  const auto as_computed = [&](const Tensor& operand) {
    return internal::at_least_f32(operand.dtype() == dtype ? operand : cast(operand, dtype));
  };
  const Tensor lines = lined_up(as_computed(x), x.shape());
  const Tensor places = lined_up(indices, shape);
  const Tensor keeps = options.include_self ? ones(lines.shape(), boolean)
                                            : counts(lines.shape(), places, ones({}, boolean)) == 0;
  const Segments segments = {lines, keeps, places, lined_up(as_computed(updates), shape)};
  return internal::back_to_half(swap_axes(segments.reduced(combiner), axis, -1), dtype);
}

Tensor embedding_bag(const TensorArg& table, const Tensor& ids, const Tensor& offsets,
                     const EmbeddingBagOptions& options) {
  const Call call("embedding_bag", table);
  check_bags(call, table, ids, offsets, options);
  const Dim size = offsets.size(0);
  const Shape shape = {size, table.size(1)};
  if (size.code() == 0) return zeros(shape, table.dtype());
  // Ids that are left out go to a further bag, which is dropped.
  Tensor slots = bags_of(offsets, ids.size(0));
  if (options.padding_id) {
    const Dim padding = internal::padding_row(call, table, *options.padding_id);
    slots = where(cast(ids, i64) == padding, size, slots);
  }
  Tensor rows = internal::at_least_f32(take(table, 0, ids));
  if (options.combiner == Combiner::max) {
    return internal::back_to_half(first_largest(rows, slots, size), table.dtype());
  }
  if (options.weights) rows = rows * unsqueeze(*options.weights, 1);
  Tensor sums = index_add(zeros({size + 1, table.size(1)}, rows.dtype()), 0, slots, rows);
  if (options.combiner == Combiner::mean) {
    sums = sums / unsqueeze(maximum(counts({size + 1}, slots, ones({}, boolean)), 1), 1);
  }
  return internal::back_to_half(slice(sums, 0, 0, size), table.dtype());
}

}  // namespace plait
