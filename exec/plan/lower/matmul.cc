
#include "plait/exec/plan/lower/matmul.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

MatmulAxes::Side side_of(const TensorType& type, const Ints& batch, const Ints& contracted) {
  return {batch, contracted, without(range(type.rank()), joined(batch, contracted))};
}

}  // namespace

MatmulAxes::MatmulAxes(const Attributes& attributes, const Types& operands)
    : lhs(side_of(operands[0], attributes.ints("lhs_batch"), attributes.ints("lhs_contract"))),
      rhs(side_of(operands[1], attributes.ints("rhs_batch"), attributes.ints("rhs_contract"))) {
  const int64_t rows = std::ssize(lhs.batch);
  const int64_t columns = rows + std::ssize(lhs.free);
  result = {range(rows), range(rows, columns), range(columns, columns + std::ssize(rhs.free))};
}

Tensor as_stack(const Tensor& x, const Ints& stack, const Ints& rows, const Ints& columns) {
  const auto size = [&](const Ints& axes) { return product(picked(x.shape(), axes)); };
  return reshape(transpose(x, joined(stack, rows, columns)),
                 {size(stack), size(rows), size(columns)});
}

Attributes batched_axes() {
  return {{"lhs_batch", Ints{0}},
          {"lhs_contract", Ints{2}},
          {"rhs_batch", Ints{0}},
          {"rhs_contract", Ints{1}}};
}

Tensor batched_matmul(const Tensor& lhs, const Tensor& rhs, DType dtype) {
  Attributes attributes = batched_axes();
  if (dtype != lhs.dtype()) attributes.set("accumulator", true);
  return record(Op::dot_general, {lhs, rhs}, attributes);
}

Tensor matmul_as_sum(const Tensor& lhs, const Tensor& rhs, DType dtype) {
  const DType wide = accumulator_type(dtype);
  const Tensor products = unsqueeze(converted(lhs, wide), 3) * unsqueeze(converted(rhs, wide), 1);
  return converted(record(Op::sum, {products}, {{"axes", Ints{2}}}), dtype);
}

Gemm describe_matmul(const TensorType& lhs, const TensorType& rhs, bool adds_bias) {
  return {.dtype = lhs.dtype,
          .batch = lhs.shape[0],
          .m = lhs.shape[1],
          .n = rhs.shape[2],
          .k = lhs.shape[2],
          .adds_bias = adds_bias};
}

Index position_after(const GraphData& graph, ValueId source, const std::vector<Ints>& groups,
                     const ViewPath& path) {
  Shape shape = graph.types[source].shape;
  Indices indices(shape.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    const Shape extents = picked(shape, groups[i]);
    const Indices digits =
        unflatten_index(Index::variable(static_cast<int>(i), product(extents)), extents);
    for (size_t j = 0; j < digits.size(); ++j) indices[groups[i][j]] = digits[j];
  }
  for (const Node* view : path) {
    const Shape& next = graph.types[view->results[0]].shape;
    if (view->op == Op::transpose) {
      const Indices before = indices;
      for (size_t axis = 0; axis < before.size(); ++axis) {
        indices[axis] = before[view->attributes.ints("permutation")[axis]];
      }
    } else if (view->op == Op::reshape) {
      indices = unflatten_index(flatten_index(indices, shape), next);
    }
    shape = next;
  }
  return flatten_index(indices, shape);
}

}  // namespace plait::internal
