#include "plait/exec/plan/library_steps.h"

#include <algorithm>

#include "plait/exec/plan/layout.h"
#include "plait/exec/plan/lower.h"

namespace plait::internal {
namespace {

Argument result_in(ValueId result, const Index& layout, Storage& storage) {
  return {.buffer = storage.place(result, layout), .is_written = true};
}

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
        node.operands[i], row_major_layout(shape),
        [&](const StoredValue& at) { return matrix_strides(at.layout, shape).has_value(); });
    (i == 0 ? gemm.lhs : gemm.rhs) = *matrix_strides(operand.layout, shape);
    step.arguments.push_back({operand.buffer, operand.layout.constant()});
  }
  step.arguments.push_back(result_in(node.results[0], row_major_layout(result.shape), storage));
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
    step.arguments.push_back({storage.require(operand, channels_last(operand))});
  }
  step.arguments.push_back(result_in(node.results[0], channels_last(node.results[0]), storage));
  // From (operand, operand, result) to (input, weight, output).
  if (node.op == Op::convolution_backward_input) std::swap(step.arguments[0], step.arguments[2]);
  if (node.op == Op::convolution_backward_weight) std::swap(step.arguments[1], step.arguments[2]);
  return step;
}

// `shape` is [batch, heads, tokens, width]. cuDNN reads 16 bytes at a time, and takes no broadcast.
std::optional<HeadStrides> head_strides(const Index& layout, const Shape& shape) {
  constexpr int64_t kAlignment = 8;
  std::optional<Ints> steps = strides_of(layout, 4);
  if (!steps || (*steps)[3] != 1 || layout.constant() % kAlignment != 0) return std::nullopt;
  Ints order = {0, 1, 2};
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return (*steps)[axis]; });
  int64_t span = shape[3];
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    if ((*steps)[axis] < span || (*steps)[axis] % kAlignment != 0) return std::nullopt;
    span = (*steps)[axis] * shape[axis];
  }
  // An axis of size 1 has no stride of its own, so it gets the one it would have in row-major
  // order.
  for (const int64_t axis : {2, 1, 0}) {
    if (shape[axis] > 1) continue;
    (*steps)[axis] = axis == 0 ? span : (*steps)[axis + 1] * shape[axis + 1];
  }
  return HeadStrides{(*steps)[0], (*steps)[1], (*steps)[2]};
}

// Collects the arguments of an attention step, and their strides.
class AttentionArguments {
 public:
  explicit AttentionArguments(Storage& storage) : storage_(storage) {}

  HeadStrides read(ValueId value) {
    const auto fits = [&](const StoredValue& at) {
      return head_strides(at.layout, shape(value)).has_value();
    };
    const StoredValue at = storage_.require(value, row_major_layout(shape(value)), fits);
    list.push_back({at.buffer, at.layout.constant()});
    return head_strides(at.layout, shape(value)).value();
  }

  // These two use a dense layout with heads and tokens in the same order as `model`. Heads that
  // came from splitting a token's features can then be joined again without a copy.
  HeadStrides read_like(ValueId value, const HeadStrides& model) {
    list.push_back({storage_.require(value, layout_like(value, model))});
    return head_strides(layout_like(value, model), shape(value)).value();
  }
  HeadStrides write_like(ValueId value, const HeadStrides& model) {
    list.push_back(result_in(value, layout_like(value, model), storage_));
    return head_strides(layout_like(value, model), shape(value)).value();
  }

  void read_dense(ValueId value) {
    list.push_back({storage_.require(value, row_major_layout(shape(value)))});
  }
  void write_dense(ValueId value) {
    list.push_back(result_in(value, row_major_layout(shape(value)), storage_));
  }

  std::vector<Argument> list;

 private:
  const Shape& shape(ValueId value) const { return storage_.values().type(value).shape; }
  Index layout_like(ValueId value, const HeadStrides& model) const {
    return dense_layout(shape(value), model.head < model.token ? Ints{0, 2, 1, 3} : range(4));
  }

  Storage& storage_;
};

Step attention_step(const Node& node, Storage& storage) {
  Attention call =
      describe_attention(node.op, node.attributes, storage.values().graph.types_of(node.operands));
  AttentionArguments arguments(storage);
  const size_t first = call.backward ? 1 : 0;
  call.query = arguments.read(node.operands[first]);
  call.key = arguments.read(node.operands[first + 1]);
  call.value = arguments.read(node.operands[first + 2]);
  if (call.backward) {
    call.output = arguments.read_like(node.operands[4], call.query);
    arguments.read_dense(node.operands[5]);
    call.query_gradient = arguments.write_like(node.results[0], call.query);
    call.key_gradient = arguments.write_like(node.results[1], call.key);
    call.value_gradient = arguments.write_like(node.results[2], call.value);
    call.output_gradient = arguments.read_like(node.operands[0], call.query);
  } else {
    call.output = arguments.write_like(node.results[0], call.query);
    arguments.write_dense(node.results[1]);
  }
  if (!call.bias.empty()) arguments.read_dense(node.operands.back());
  return {call, std::move(arguments.list)};
}

}  // namespace

bool is_library_call(Op op) { return info(op).family == Family::contraction || is_attention(op); }

void add_library_step(const Node& node, Storage& storage) {
  storage.add_step(node.op == Op::dot_general ? gemm_step(node, storage)
                   : is_attention(node.op)    ? attention_step(node, storage)
                                              : convolution_step(node, storage),
                   node);
}

}  // namespace plait::internal
