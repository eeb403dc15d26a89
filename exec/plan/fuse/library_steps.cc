// The layouts in which each library takes its arguments.

#include "plait/exec/plan/fuse/steps.h"
#include "plait/exec/plan/ir/layout.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/graph/custom_signature.h"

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

// For a layout of long runs, which the CPU gathers block by block.
std::optional<MatrixStrides> nested_strides(const Index& layout, const Shape& shape) {
  constexpr int64_t kLeastRun = 16;
  MatrixStrides strides;
  Shape covered = {1, 1, 1};
  for (const auto& [digit, stride] : layout.terms()) {
    if (digit.base != Digit::Base::variable || digit.divisor != covered[digit.id])
      return std::nullopt;
    covered[digit.id] *= digit.extent;
    if (digit.id == 0 && digit.wraps()) return std::nullopt;
    if (digit.id == 0) strides.batch = stride;
    if (digit.id > 0)
      (digit.id == 1 ? strides.row_axes : strides.column_axes).emplace_back(digit.extent, stride);
  }
  if (covered != shape || strides.row_axes.empty() || strides.column_axes.empty())
    return std::nullopt;
  strides.row = strides.row_axes[0].second;
  strides.column = strides.column_axes[0].second;
  const auto [run, step] = strides.column == 1 ? strides.column_axes[0] : strides.row_axes[0];
  return step == 1 && run >= kLeastRun ? std::optional(strides) : std::nullopt;
}

Step gemm_step(const Node& node, Storage& storage, const Target& target) {
  const ValueTable& values = storage.values();
  const TensorType& result = values.type(node.results[0]);
  Gemm gemm = describe_matmul(values.type(node.operands[0]), values.type(node.operands[1]),
                              /*adds_bias=*/node.op == Op::linear);
  gemm.result_dtype = result.dtype;
  const int bias = gemm.adds_bias ? storage.require_row_major(node.operands[2]) : 0;
  Step step;
  for (size_t i = 0; i < 2; ++i) {
    const Shape& shape = values.type(node.operands[i]).shape;
    const auto strides_at = [&](const StoredValue& at) {
      std::optional<MatrixStrides> plain = matrix_strides(at.layout, shape);
      return plain || target.is_gpu() ? plain : nested_strides(at.layout, shape);
    };
    const StoredValue operand =
        storage.require(node.operands[i], row_major_layout(shape),
                        [&](const StoredValue& at) { return strides_at(at).has_value(); });
    (i == 0 ? gemm.lhs : gemm.rhs) = *strides_at(operand);
    step.arguments.push_back({operand.buffer, operand.layout.constant()});
  }
  step.arguments.push_back(storage.written_row_major(node.results[0]));
  if (gemm.adds_bias) step.arguments.push_back({bias});
  step.work = gemm;
  return step;
}

Step convolution_step(const Node& node, Storage& storage) {
  const ValueTable& values = storage.values();
  const auto channels_last = [&](ValueId value) {
    const TensorType& type = values.type(value);
    return dense_layout(type.shape, joined({0}, range(2, type.rank()), {1}));
  };
  Step step{describe_convolution(node.op, node.attributes, values.graph().types_of(node.operands),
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

Step fft_step(const Node& node, Storage& storage) {
  const TensorType& type = storage.values().type(node.operands[0]);
  const int64_t batch =
      product(head(type.shape, type.rank() - std::ssize(node.attributes.ints("size"))));
  Step step{Fft{type.dtype, batch, fft_form(type.shape, node.attributes)}};
  step.arguments.push_back({storage.require_row_major(node.operands[0])});
  step.arguments.push_back(storage.written_row_major(node.results[0]));
  return step;
}

Step custom_step(const Node& node, Storage& storage) {
  const Types types = storage.values().graph().types_of(node.operands);
  Step step{CustomCall{node.attributes.text("name"),
                       std::make_shared<CustomSignature>(signature_of(node.attributes, types))}};
  for (const ValueId operand : node.operands)
    step.arguments.push_back({storage.require_row_major(operand)});
  for (const ValueId result : node.results)
    step.arguments.push_back(storage.written_row_major(result));
  return step;
}

}  // namespace

Step library_step(const Node& node, Storage& storage, const Target& target) {
  if (node.op == Op::custom_call) return custom_step(node, storage);
  if (node.op == Op::fft) return fft_step(node, storage);
  if (info(node.op).family == Family::linalg) return linalg_step(node, storage, target);
  if (is_matmul(node.op)) return gemm_step(node, storage, target);
  return is_attention(node.op) ? attention_step(node, storage) : convolution_step(node, storage);
}

}  // namespace plait::internal
