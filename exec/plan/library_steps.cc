#include "plait/exec/plan/library_steps.h"

#include "plait/exec/plan/layout.h"
#include "plait/exec/plan/lower.h"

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

Step gemm_step(const Node& node, Storage& storage) {
  const ValueTable& values = storage.values();
  const TensorType& result = values.type(node.results[0]);
  Gemm gemm{.dtype = result.dtype,
            .result_dtype = result.dtype,
            .batch = result.shape[0],
            .m = result.shape[1],
            .n = result.shape[2],
            .k = values.type(node.operands[0]).shape[2]};
  Step step;
  for (size_t i = 0; i < 2; ++i) {
    const Shape& shape = values.type(node.operands[i]).shape;
    const StoredValue operand = storage.require(
        node.operands[i], dense_layout(shape, {0, 1, 2}),
        [&](const StoredValue& at) { return matrix_strides(at.layout, shape).has_value(); });
    (i == 0 ? gemm.lhs : gemm.rhs) = *matrix_strides(operand.layout, shape);
    step.arguments.push_back({operand.buffer, operand.layout.constant()});
  }
  step.arguments.push_back({storage.place(node.results[0], dense_layout(result.shape, {0, 1, 2}))});
  step.work = gemm;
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
    const Index layout = channels_last(operand);
    const auto is_right = [&](const StoredValue& at) { return at.layout == layout; };
    step.arguments.push_back({storage.require(operand, layout, is_right).buffer});
  }
  step.arguments.push_back({storage.place(node.results[0], channels_last(node.results[0]))});
  // From (operand, operand, result) to (input, weight, output).
  std::swap(step.arguments[written_argument(step)], step.arguments[2]);
  return step;
}

}  // namespace

size_t written_argument(const Step& step) {
  const Convolution* convolution = std::get_if<Convolution>(&step.work);
  if (convolution == nullptr || convolution->computes == ConvolutionResult::output) return 2;
  return convolution->computes == ConvolutionResult::input ? 0 : 1;
}

void add_library_step(const Node& node, Storage& storage) {
  Step step =
      node.op == Op::dot_general ? gemm_step(node, storage) : convolution_step(node, storage);
  Label label;
  label.add(node);
  step.label = label.text();
  storage.tasks().emplace_back(std::move(step));
}

}  // namespace plait::internal
