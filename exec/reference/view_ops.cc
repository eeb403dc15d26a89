// The ops that only move elements.
#include <cstddef>
#include <cstring>

#include "plait/exec/reference/evaluation.h"
#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// Where the elements of a box lie in an array.
struct Placement {
  Ints strides;
  int64_t start = 0;
};

Placement dense(const Shape& shape) { return {row_major_strides(shape)}; }

void copy_box(const Shape& box, const Array& source, const Placement& from, const Array& target,
              const Placement& to) {
  const int64_t size = size_of(source.dtype());
  const auto* source_bytes = static_cast<const std::byte*>(data_of(source));
  auto* target_bytes = static_cast<std::byte*>(data_of(target));
  walk(
      box,
      [&](int64_t i, int64_t j) {
        std::memcpy(target_bytes + (to.start + j) * size, source_bytes + (from.start + i) * size,
                    size);
      },
      from.strides, to.strides);
}

// Every `step`th element of `shape` from `start`, of which there are `counts`.
Placement strided(const Shape& shape, const Ints& start, const Ints& step, const Shape& counts) {
  Placement placement = dense(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    placement.start += start[axis] * placement.strides[axis];
    // A step that is never taken may be large enough to overflow.
    placement.strides[axis] *= counts[axis] > 1 ? step[axis] : 0;
  }
  return placement;
}

Placement flipped(const Shape& shape, const Ints& axes) {
  Placement placement = dense(shape);
  for (const int64_t axis : axes) {
    placement.start += (shape[axis] - 1) * placement.strides[axis];
    placement.strides[axis] *= -1;
  }
  return placement;
}

Placement unfolded(const Shape& shape, const Ints& stride, const Ints& dilation) {
  Ints strides = row_major_strides(shape);
  const size_t leading = shape.size() - stride.size();
  for (size_t i = 0; i < stride.size(); ++i) {
    strides.push_back(strides[leading + i] * dilation[i]);
    strides[leading + i] *= stride[i];
  }
  return {strides};
}

// Where the result lies in the only operand.
Placement place_result(const Evaluation& e) {
  const Shape& shape = e.shape(0);
  switch (e.node.op) {
    case Op::reshape:
      return dense(e.result.shape);
    case Op::transpose:
      return {picked(row_major_strides(shape), e.attributes.ints("permutation"))};
    case Op::broadcast:
      return {broadcast_strides(shape, e.result.rank())};
    case Op::slice:
      return strided(shape, e.attributes.ints("start"), e.attributes.ints("step"), e.result.shape);
    case Op::flip:
      return flipped(shape, e.attributes.ints("axes"));
    case Op::unfold:
      return unfolded(shape, e.attributes.ints("stride"), e.attributes.ints("dilation"));
    default:
      fail_internal("the reference cannot evaluate ", info(e.node.op).name, ".");
  }
}

Array padded(const Evaluation& e) {
  Array result = filled(e.result, e.attributes.scalar("value"));
  copy_box(e.shape(0), e.operands[0], dense(e.shape(0)), result,
           strided(e.result.shape, e.attributes.ints("low"),
                   shifted(e.attributes.ints("interior"), 1), e.shape(0)));
  return result;
}

Array concatenated(const Evaluation& e) {
  const int64_t axis = e.attributes.integer("axis");
  Array result = allocate_host_array(e.result);
  Placement to = dense(e.result.shape);
  for (const Array& operand : e.operands) {
    copy_box(operand.shape(), operand, dense(operand.shape()), result, to);
    to.start += operand.shape()[axis] * to.strides[axis];
  }
  return result;
}

}  // namespace

Array evaluate_view(const Evaluation& e) {
  if (e.node.op == Op::pad) return padded(e);
  if (e.node.op == Op::concat) return concatenated(e);
  Array result = allocate_host_array(e.result);
  copy_box(e.result.shape, e.operands[0], place_result(e), result, dense(e.result.shape));
  return result;
}

}  // namespace plait::internal
