#include "plait/trace/ops/shape.h"

#include <algorithm>

#include "plait/trace/ops/arguments.h"
#include "plait/trace/trace.h"

namespace plait {

using internal::bracketed;
using internal::Call;
using internal::Ints;
using internal::Op;
using internal::product;
using internal::range;
using internal::record;

namespace {

// A negative position counts from the end.
Dim from_the_start(const Call& call, Dim position, Dim size) {
  const std::optional<bool> is_plain = internal::is_at_most(0, position);
  if (!is_plain) call.fail(internal::undecided(position, "<", 0));
  // Far beyond either end, arithmetic would overflow.
  if (!position.is_named())
    position = std::clamp(position.code(), -2 * internal::kMaxElements, 2 * internal::kMaxElements);
  return *is_plain ? position : position + size;
}

}  // namespace

Tensor reshape(const TensorArg& x, Shape shape) {
  const Call call("reshape", x);
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    const int64_t known = product(internal::without(shape, {unknown - shape.begin()}));
    const Dim elements = x.type().num_elements();
    const std::optional<Dim> size =
        known > 0 ? internal::exact_quotient(elements, known) : std::nullopt;
    if (std::ranges::count(shape, -1) > 1 || !size) {
      call.fail("no single size for the -1 in ", bracketed(shape), " fits the ",
                to_string(elements), " elements of ", to_string(x.type()), ".");
    }
    *unknown = *size;
  }
  return shape == x.shape() ? Tensor(x) : record(Op::reshape, {x}, {{"shape", std::move(shape)}});
}

Tensor flatten(const TensorArg& x, int64_t first, int64_t last) {
  const Call call("flatten", x);
  if (x.rank() == 0 && first == 0 && last == -1) return reshape(x, {1});
  first = call.axis(first, x);
  last = call.axis(last, x);
  if (first > last) {
    call.fail("axis ", first, " comes after axis ", last, " in ", to_string(x.type()), ".");
  }
  const int64_t merged = product(internal::picked(x.shape(), range(first, last + 1)));
  return reshape(x, internal::joined(internal::head(x.shape(), first), {merged},
                                     internal::tail(x.shape(), x.rank() - last - 1)));
}

Tensor squeeze(const TensorArg& x) {
  const Call call("squeeze", x);
  Shape shape = x.shape();
  for (const int64_t size : shape) {
    if (!internal::is_equal(size, 1))
      call.fail("name the axes: ", internal::undecided(size, "==", 1));
  }
  std::erase(shape, 1);
  return reshape(x, shape);
}

Tensor squeeze(const TensorArg& x, const IntList& axes) {
  const Call call("squeeze", x);
  const Ints removed = internal::sorted_axes(call, axes, x);
  for (const int64_t axis : removed) {
    if (x.shape()[axis] != 1) {
      call.fail("axis ", axis, " of ", to_string(x.type()), " does not have size 1.");
    }
  }
  return reshape(x, internal::without(x.shape(), removed));
}

Tensor unsqueeze(const TensorArg& x, int64_t axis) {
  const Call call("unsqueeze", x);
  return reshape(x, internal::inserted(x.shape(), call.axis(axis, x, 1), 1));
}

Tensor transpose(const TensorArg& x, const std::vector<int64_t>& permutation) {
  const Call call("transpose", x);
  Ints axes;
  for (const int64_t axis : permutation) axes.push_back(call.axis(axis, x));
  if (std::ssize(axes) != x.rank()) {
    call.fail("the permutation ", bracketed(permutation), " must name each axis of ",
              to_string(x.type()), ". To exchange two axes, use swap_axes.");
  }
  return axes == range(x.rank()) ? Tensor(x) : record(Op::transpose, {x}, {{"permutation", axes}});
}

Tensor swap_axes(const TensorArg& x, int64_t a, int64_t b) {
  const Call call("swap_axes", x);
  Ints permutation = range(x.rank());
  std::swap(permutation[call.axis(a, x)], permutation[call.axis(b, x)]);
  return transpose(x, permutation);
}

Tensor move_axis(const TensorArg& x, int64_t from, int64_t to) {
  const Call call("move_axis", x);
  from = call.axis(from, x);
  return transpose(
      x, internal::inserted(internal::without(range(x.rank()), {from}), call.axis(to, x), from));
}

Tensor broadcast_to(const TensorArg& x, const Shape& shape) {
  const Call call("broadcast_to", x);
  return shape == x.shape() ? Tensor(x) : record(Op::broadcast, {x}, {{"shape", shape}});
}

Tensor flip(const TensorArg& x, const IntList& axes) {
  const Call call("flip", x);
  return record(Op::flip, {x}, {{"axes", internal::sorted_axes(call, axes, x)}});
}

Tensor slice(const TensorArg& x, int64_t axis, int64_t start, std::optional<int64_t> stop,
             int64_t step) {
  const Call call("slice", x);
  axis = call.axis(axis, x);
  if (step < 1) call.fail("the step is ", step, ", but must be positive. To reverse, use flip.");
  const Dim size = x.shape()[axis];
  const auto clipped = [&](Dim bound) {
    return min(max(from_the_start(call, bound, size), 0), size);
  };
  Ints starts(x.rank(), 0);
  Ints stops = x.shape();
  Ints steps(x.rank(), 1);
  starts[axis] = clipped(start);
  stops[axis] = stop ? max(clipped(*stop), starts[axis]) : size;
  steps[axis] = std::min(internal::fixed_size(step, "the step"), size.bounds().max + 1);
  return record(Op::slice, {x}, {{"start", starts}, {"step", steps}, {"stop", stops}});
}

Tensor select(const TensorArg& x, int64_t axis, int64_t index) {
  const Call call("select", x);
  const Dim size = x.size(axis);
  const Dim position = from_the_start(call, index, size);
  if (internal::surely_less(position, 0) || internal::surely_at_most(size, position)) {
    call.fail("index ", to_string(Dim(index)), " is out of range for axis ", axis, " of ",
              to_string(x.type()), ".");
  }
  // Without clipping, so that it is an error at a size that is too small.
  Ints starts(x.rank(), 0);
  Ints stops = x.shape();
  starts[call.axis(axis, x)] = position;
  stops[call.axis(axis, x)] = position + 1;
  return squeeze(
      record(Op::slice, {x}, {{"start", starts}, {"step", Ints(x.rank(), 1)}, {"stop", stops}}),
      axis);
}

Tensor pad(const TensorArg& x, const std::vector<std::pair<int64_t, int64_t>>& widths,
           Scalar value) {
  const Call call("pad", x);
  if (std::ssize(widths) != x.rank()) {
    call.fail(to_string(x.type()), " needs a (before, after) pair for each of its ", x.rank(),
              " axes, not ", widths.size(), ".");
  }
  Ints low;
  Ints high;
  for (const auto& [before, after] : widths) {
    low.push_back(before);
    high.push_back(after);
  }
  return record(Op::pad, {x},
                {{"high", high},
                 {"interior", Ints(x.rank(), 0)},
                 {"low", low},
                 {"value", internal::to_attribute(value)}});
}

Tensor concat(const std::vector<Tensor>& parts, int64_t axis, std::source_location location) {
  const Call call("concat", location);
  if (parts.empty()) call.fail("there is nothing to join.");
  return record(Op::concat, {parts.begin(), parts.end()}, {{"axis", call.axis(axis, parts[0])}});
}

Tensor stack(const std::vector<Tensor>& parts, int64_t axis, std::source_location location) {
  const Call call("stack", location);
  std::vector<Tensor> slabs;
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape()) {
      call.fail("operands are ", to_string(parts[0].type()), " and ", to_string(part.type()),
                ", whose shapes differ.");
    }
    slabs.push_back(unsqueeze(part, axis));
  }
  return concat(slabs, axis);
}

}  // namespace plait
