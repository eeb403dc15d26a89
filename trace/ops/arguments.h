// Checks of op arguments that several ops share.
#pragma once

#include <algorithm>
#include <optional>

#include "plait/trace/ops/int_list.h"
#include "plait/trace/ops/shape.h"
#include "plait/trace/trace.h"

namespace plait::internal {

inline Ints sorted_axes(const Call& call, const IntList& axes, const Tensor& x) {
  Ints result;
  for (const int64_t axis : axes.values()) result.push_back(call.axis(axis, x));
  std::ranges::sort(result);
  if (const auto twice = std::ranges::adjacent_find(result); twice != result.end()) {
    call.fail("axis ", *twice, " of ", to_string(x.type()), " is named twice.");
  }
  return result;
}

// Records a reduction, or a composite that reduces as they do. Defined in reduce.cc.
Tensor record_reduction(Op op, const TensorArg& x, const IntList& axes, bool keep_axes,
                        const Attributes& others = {});

// One value for each spatial axis. A single value holds for all of them.
inline Ints per_spatial_axis(const IntList& list, int64_t spatial_rank) {
  return list.values().size() == 1 ? Ints(spatial_rank, list.values()[0]) : list.values();
}

inline void check_bias(const Call& call, const Tensor& bias, int64_t channels) {
  if (call.type_of(bias).shape != Shape{channels}) {
    call.fail("the bias is ", to_string(bias.type()), ", but must have the shape [", channels,
              "].");
  }
}

// With an element more at the end of each of `axes` whose named size may be 0, for an op that needs
// one.
inline Tensor never_empty(const Tensor& x, const Ints& axes, Scalar filler) {
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  bool pads = false;
  for (const int64_t axis : axes) {
    if (!is_named(x.size(axis)) || !may_be_zero(x.size(axis))) continue;
    widths[axis < 0 ? axis + x.rank() : axis].second = 1;
    pads = true;
  }
  return pads ? pad(x, widths, filler) : x;
}

// For a function that is made of several ops, and rounds a half type only once.
inline Tensor at_least_f32(const Tensor& x) {
  return is_half(x.dtype()) ? Trace::current().cast_if_needed(x, f32, kRuleCast) : x;
}
inline Tensor back_to_half(const Tensor& x, DType dtype) {
  return is_half(dtype) ? Trace::current().cast_if_needed(x, dtype, kRuleCast) : x;
}

// The row of `table` that a padding id names, which may count from the end.
inline Dim padding_row(const Call& call, const Tensor& table, int64_t id) {
  const int64_t count = table.size(0);
  if (surely_less(Dim(count) + id, 0) || surely_at_most(count, id)) {
    call.fail("padding_id ", id, " is no row of ", to_string(table.type()), ".");
  }
  return Dim(id < 0 ? count : 0) + id;
}

// Adds one bias for each channel of `y`, whose channel axis has `trailing` axes after it.
inline Tensor add_bias(const Call& call, const Tensor& y, const std::optional<Tensor>& bias,
                       int64_t trailing) {
  if (!bias) return y;
  const int64_t channels = y.size(-1 - trailing);
  check_bias(call, *bias, channels);
  return record(Op::bias_add, {y, reshape(*bias, joined({channels}, Ints(trailing, 1)))});
}

}  // namespace plait::internal
