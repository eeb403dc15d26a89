// Type rules of sources, elementwise ops, reductions, indexing and matrix products.
#include <algorithm>

#include "plait/graph/core/element.h"
#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

Shape broadcast_all(const Types& operands) {
  Shape shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (!broadcast_shapes(operands[j].shape, operands[i].shape)) {
        fail("operands are ", to_string(operands[j]), " and ", to_string(operands[i]),
             ", whose shapes do not broadcast.");
      }
    }
    shape = *broadcast_shapes(shape, operands[i].shape);
  }
  return shape;
}

DType scalar_dtype(const Attributes& attributes) {
  const DType dtype = attributes.dtype("dtype");
  const Scalar value = attributes.scalar("value");
  if (!is_float(dtype) && !fits(value, dtype)) {
    fail("the number ", format_scalar(value), " does not fit in ", to_string(dtype), ".");
  }
  return dtype;
}

}  // namespace

void check_axis(int64_t axis, const TensorType& type) {
  if (axis < 0 || axis >= type.rank()) {
    fail("axis ", axis, " is out of range for ", to_string(type), ".");
  }
}

void check_axes(const Ints& axes, const TensorType& type) {
  for (const int64_t axis : axes) {
    check_axis(axis, type);
    if (std::ranges::count(axes, axis) > 1) {
      fail("axis ", axis, " of ", to_string(type), " is named twice.");
    }
  }
}

void check_cotangent(const TensorType& cotangent, const TensorType& result) {
  if (cotangent != result) {
    fail("the cotangent is ", to_string(cotangent), ", but the forward op gives ",
         to_string(result), ".");
  }
}

Types constant_type(const Types&, const Attributes& attributes) {
  return {attributes.array("value").type()};
}

Types literal_type(const Types&, const Attributes& attributes) {
  return {{scalar_dtype(attributes), {}}};
}

Types size_type(const Types&, const Attributes& attributes) {
  if (!is_named(attributes.integer("size"))) fail("a fixed size is a literal.");
  return {{attributes.dtype("dtype"), {}}};
}

Types full_type(const Types&, const Attributes& attributes) {
  return {{scalar_dtype(attributes), attributes.ints("shape")}};
}

Types iota_type(const Types&, const Attributes& attributes) {
  const DType dtype = attributes.dtype("dtype");
  const int64_t size = attributes.integer("size");
  if (size > 0 && !is_named(size) && !fits(size - 1, dtype)) {
    fail("the number ", size - 1, " does not fit in ", to_string(dtype), ".");
  }
  return {{dtype, {size}}};
}

Types same_type(const Types& operands, const Attributes&) {
  return {{operands[0].dtype, broadcast_all(operands)}};
}

Types predicate_type(const Types& operands, const Attributes&) {
  return {{boolean, broadcast_all(operands)}};
}

Types cast_type(const Types& operands, const Attributes& attributes) {
  const std::string& reason = attributes.text("reason");
  if (reason != kUserCast && reason != kRuleCast && reason != kPromotionCast &&
      reason != kAutocastCast) {
    fail("the reason '", reason, "' is not one of user, rule, promotion and autocast.");
  }
  return {{attributes.dtype("dtype"), operands[0].shape}};
}

Types where_type(const Types& operands, const Attributes&) {
  return {{operands[1].dtype, broadcast_all(operands)}};
}

Types check_index_type(const Types& operands, const Attributes& attributes) {
  if (attributes.integer("size") < 1) fail("the size must be positive.");
  if (attributes.find("message") != nullptr && attributes.text("message").empty()) {
    fail("the message is empty.");
  }
  return {{i64, operands[0].shape}};
}

Types sum_type(const Types& operands, const Attributes& attributes) {
  const Ints& axes = attributes.ints("axes");
  check_axes(axes, operands[0]);
  return {{operands[0].dtype, without(operands[0].shape, axes)}};
}

Types extremum_type(const Types& operands, const Attributes& attributes) {
  Types results = sum_type(operands, attributes);
  if (product(picked(operands[0].shape, attributes.ints("axes"))) == 0) {
    fail("axes ", bracketed(attributes.ints("axes")), " of ", to_string(operands[0]),
         " have no elements to choose from.");
  }
  return results;
}

Types gather_type(const Types& operands, const Attributes& attributes) {
  const TensorType& source = operands[0];
  const TensorType& indices = operands[1];
  const int64_t axis = attributes.integer("axis");
  check_axis(axis, source);
  const std::optional<Shape> shape =
      broadcast_shapes(with_ones_at(source.shape, {axis}), indices.shape);
  if (indices.rank() != source.rank() || !shape) {
    fail("indices ", to_string(indices), " do not fit ", to_string(source), " along axis ", axis,
         ". They need the same rank, and the other axes must broadcast.");
  }
  if (source.shape[axis] == 0 && surely_less(0, product(*shape))) {
    fail("axis ", axis, " of ", to_string(source), " is empty, so no index is in range.");
  }
  return {{source.dtype, *shape}};
}

Types scatter_add_type(const Types& operands, const Attributes& attributes) {
  const Shape expected = gather_type(operands, attributes)[0].shape;
  if (operands[2].shape != expected) {
    fail("the updates are ", to_string(operands[2]), ", but indices ", to_string(operands[1]),
         " into ", to_string(operands[0]), " call for the shape ", bracketed(expected), ".");
  }
  return {operands[0]};
}

Types dot_general_type(const Types& operands, const Attributes& attributes) {
  const TensorType& lhs = operands[0];
  const TensorType& rhs = operands[1];
  const Ints lhs_paired = joined(attributes.ints("lhs_batch"), attributes.ints("lhs_contract"));
  const Ints rhs_paired = joined(attributes.ints("rhs_batch"), attributes.ints("rhs_contract"));
  check_axes(lhs_paired, lhs);
  check_axes(rhs_paired, rhs);
  for (const std::string kind : {"batch", "contract"}) {
    const Ints lhs_sizes = picked(lhs.shape, attributes.ints("lhs_" + kind));
    const Ints rhs_sizes = picked(rhs.shape, attributes.ints("rhs_" + kind));
    if (lhs_sizes != rhs_sizes) {
      fail("operands are ", to_string(lhs), " and ", to_string(rhs), ", whose ",
           kind == "batch" ? "batch" : "contracted", " sizes differ: ", bracketed(lhs_sizes),
           " and ", bracketed(rhs_sizes), ".");
    }
  }
  const bool is_wide = attributes.find("accumulator") != nullptr;
  return {{is_wide ? accumulator_type(lhs.dtype) : lhs.dtype,
           joined(picked(lhs.shape, attributes.ints("lhs_batch")), without(lhs.shape, lhs_paired),
                  without(rhs.shape, rhs_paired))}};
}

Types linear_type(const Types& operands, const Attributes& attributes) {
  const TensorType product = dot_general_type(operands, attributes)[0];
  const std::optional<Shape> shape = broadcast_shapes(product.shape, operands[2].shape);
  if (!shape) {
    fail("the product is ", to_string(product), " and the bias ", to_string(operands[2]),
         ", whose shapes do not broadcast.");
  }
  return {{product.dtype, *shape}};
}

}  // namespace plait::internal
