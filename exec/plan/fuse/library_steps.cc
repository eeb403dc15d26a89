#include "plait/exec/plan/fuse/library_steps.h"

#include "plait/exec/plan/fuse/attention_step.h"
#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/kernel_ops.h"

namespace plait::internal {
namespace {

// `shape` is [batch, rows, columns].
std::optional<MatrixStrides> matrix_strides(const Index& layout, const Shape& shape) {
  const std::optional<Ints> steps = strides_of(layout, 3);
  if (!steps || (*steps)[0] < 0) return std::nullopt;
  // An axis of size 1 has no stride of its own, so it gets one that fits.
  const auto stride = [&](size_t axis, int64_t fitting) {
    return shape[axis] == 1 ? fitting : (*steps)[axis];
  };
  if (stride(2, 1) == 1 && stride(1, shape[2]) >= shape[2]) {
    return MatrixStrides{(*steps)[0], stride(1, shape[2]), 1};
  }
  if (stride(1, 1) == 1 && stride(2, shape[1]) >= shape[1]) {
    return MatrixStrides{(*steps)[0], 1, stride(2, shape[1])};
  }
  return std::nullopt;
}

// `target` has the elements of the product, in the same order.
Step gemm_step(const Node& node, ValueId target, Storage& storage) {
  const ValueTable& values = storage.values();
  const TensorType& result = values.type(node.results[0]);
  Gemm gemm{.dtype = values.type(node.operands[0]).dtype,
            .result_dtype = result.dtype,
            .batch = result.shape[0],
            .m = result.shape[1],
            .n = result.shape[2],
            .k = values.type(node.operands[0]).shape[2]};
  Step step;
  for (size_t i = 0; i < 2; ++i) {
    const Shape& shape = values.type(node.operands[i]).shape;
    const StoredValue operand = storage.require(
        node.operands[i], row_major_layout(shape),
        [&](const StoredValue& at) { return matrix_strides(at.layout, shape).has_value(); });
    (i == 0 ? gemm.lhs : gemm.rhs) = *matrix_strides(operand.layout, shape);
    step.arguments.push_back({operand.buffer, operand.layout.constant()});
  }
  step.arguments.push_back(storage.written(target, row_major_layout(values.type(target).shape)));
  step.work = gemm;
  return step;
}

Step gemm_step_with_bias(const Node& node, ValueId bias, ValueId target, Storage& storage) {
  const int buffer = storage.require(bias, row_major_layout(storage.values().type(bias).shape));
  Step step = gemm_step(node, target, storage);
  std::get<Gemm>(step.work).adds_bias = true;
  step.arguments.push_back({buffer});
  return step;
}

Step convolution_step(const Node& node, Storage& storage) {
  const ValueTable& values = storage.values();
  const auto channels_last = [&](ValueId value) {
    const TensorType& type = values.type(value);
    return dense_layout(type.shape, joined({0}, range(2, type.rank()), {1}));
  };
  Step step{describe_convolution(node.op, node.attributes, values.graph.types_of(node.operands),
                                 values.type(node.results[0]))};
  for (const ValueId operand : node.operands) {
    step.arguments.push_back({storage.require(operand, channels_last(operand))});
  }
  step.arguments.push_back(storage.written(node.results[0], channels_last(node.results[0])));
  // From (operand, operand, result) to (input, weight, output).
  if (node.op == Op::convolution_backward_input) std::swap(step.arguments[0], step.arguments[2]);
  if (node.op == Op::convolution_backward_weight) std::swap(step.arguments[1], step.arguments[2]);
  return step;
}

}  // namespace

bool is_library_call(Op op) {
  return info(op).family == Family::contraction || op == Op::linear || is_attention(op);
}

void add_library_step(const Node& node, Storage& storage) {
  if (node.op == Op::linear) {
    storage.add_step(gemm_step_with_bias(node, node.operands[2], node.results[0], storage), node);
    return;
  }
  storage.add_step(node.op == Op::dot_general ? gemm_step(node, node.results[0], storage)
                   : is_attention(node.op)    ? attention_step(node, storage)
                                              : convolution_step(node, storage),
                   node);
}

const Node* bias_addition_after(const Node& product, const ValueTable& values) {
  const TensorType& type = values.type(product.results[0]);
  if (product.op != Op::dot_general || !is_half(type.dtype) || type.shape[0] != 1 ||
      type.shape[2] == 1) {
    return nullptr;
  }
  ValueId value = product.results[0];
  const Node* reader = values.sole_readers[value];
  for (; reader != nullptr && reader->op == Op::reshape; reader = values.sole_readers[value]) {
    value = reader->results[0];
  }
  if (reader == nullptr || reader->op != Op::add || reader->operands[0] != value) return nullptr;
  const TensorType& sum = values.type(reader->results[0]);
  const TensorType& bias = values.type(reader->operands[1]);
  const int64_t width = type.shape[2];
  const bool adds_a_row = sum == values.type(value) && bias.num_elements() == width &&
                          sum.shape.back() == width && bias.shape.back() == width;
  return adds_a_row ? reader : nullptr;
}

void add_product_with_bias(const Node& product, const Node& addition, Storage& storage) {
  storage.add_step(gemm_step_with_bias(product, addition.operands[1], addition.results[0], storage),
                   product);
}

}  // namespace plait::internal
