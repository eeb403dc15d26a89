// Type rules of the ops that only move elements.
#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

const Ints& one_for_each_axis(const Attributes& attributes, const char* name,
                              const TensorType& type) {
  const Ints& values = attributes.ints(name);
  if (std::ssize(values) != type.rank()) {
    fail(name, " is ", bracketed(values), ", but ", to_string(type), " has ", type.rank(),
         " axes.");
  }
  for (const int64_t value : values) {
    if (value < 0 || (value > kMaxElements && !is_named(value))) {
      fail(name, " is ", bracketed(values), ", which is negative or too large.");
    }
  }
  return values;
}

}  // namespace

Types reshape_type(const Types& operands, const Attributes& attributes) {
  const Shape& shape = attributes.ints("shape");
  check_graph_shape(shape);
  if (product(shape) != operands[0].num_elements()) {
    fail(to_string(operands[0]), " has ", to_string(Dim(operands[0].num_elements())),
         " elements, but the shape ", bracketed(shape), " has ", to_string(Dim(product(shape))),
         ".");
  }
  return {{operands[0].dtype, shape}};
}

Types transpose_type(const Types& operands, const Attributes& attributes) {
  const Ints& permutation = one_for_each_axis(attributes, "permutation", operands[0]);
  check_axes(permutation, operands[0]);
  return {{operands[0].dtype, picked(operands[0].shape, permutation)}};
}

Types broadcast_type(const Types& operands, const Attributes& attributes) {
  const Shape& shape = attributes.ints("shape");
  if (broadcast_shapes(operands[0].shape, shape) != shape) {
    fail(to_string(operands[0]), " does not broadcast to ", bracketed(shape), ".");
  }
  return {{operands[0].dtype, shape}};
}

Types slice_type(const Types& operands, const Attributes& attributes) {
  TensorType result = operands[0];
  const Ints& start = one_for_each_axis(attributes, "start", result);
  const Ints& stop = one_for_each_axis(attributes, "stop", result);
  const Ints& step = one_for_each_axis(attributes, "step", result);
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    if (surely_less(stop[axis], start[axis]) || surely_less(result.shape[axis], stop[axis]) ||
        step[axis] < 1) {
      fail("the range ", to_string(Dim(start[axis])), ":", to_string(Dim(stop[axis])), ":",
           step[axis], " does not fit axis ", axis, " of ", to_string(operands[0]), ".");
    }
    result.shape[axis] = divided_up(Dim(stop[axis]) - start[axis], step[axis]);
  }
  return {result};
}

Types pad_type(const Types& operands, const Attributes& attributes) {
  TensorType result = operands[0];
  const Ints& low = one_for_each_axis(attributes, "low", result);
  const Ints& high = one_for_each_axis(attributes, "high", result);
  const Ints& interior = one_for_each_axis(attributes, "interior", result);
  const Scalar value = attributes.scalar("value");
  if (!is_float(result.dtype) && !fits(value, result.dtype)) {
    fail("the number ", format_scalar(value), " does not fit in ", to_string(result.dtype), ".");
  }
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    const Dim gaps = max(Dim(result.shape[axis]) - 1, 0);
    check_graph_shape({gaps, interior[axis]});
    result.shape[axis] = gaps * interior[axis] + result.shape[axis] + low[axis] + high[axis];
  }
  return {result};
}

Types flip_type(const Types& operands, const Attributes& attributes) {
  check_axes(attributes.ints("axes"), operands[0]);
  return {operands[0]};
}

Types concat_type(const Types& operands, const Attributes& attributes) {
  TensorType result = operands[0];
  const int64_t axis = attributes.integer("axis");
  check_axis(axis, result);
  result.shape[axis] = 0;
  for (const TensorType& operand : operands) {
    if (operand.rank() != result.rank() ||
        without(operand.shape, {axis}) != without(result.shape, {axis})) {
      fail("operands are ", to_string(operands[0]), " and ", to_string(operand),
           ", which may differ only along axis ", axis, ".");
    }
    result.shape[axis] = Dim(result.shape[axis]) + operand.shape[axis];
    check_graph_shape(result.shape);
  }
  return {result};
}

}  // namespace plait::internal
