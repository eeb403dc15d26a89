// dot_general, convolutions and pooling. Half types are summed in f32.
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plait/graph/core/element.h"
#include "plait/interop/stablehlo/rules.h"

namespace plait::internal::stablehlo {
namespace {

// By default XLA multiplies f32 in TF32 or bf16, where the hardware has those.
const char* precision_for(DType dtype) { return dtype == f32 ? "HIGHEST" : "DEFAULT"; }

std::string padding_text(const Ints& low, const Ints& high) {
  std::vector<std::string> pairs;
  for (size_t i = 0; i < low.size(); ++i) pairs.push_back(list({low[i], high[i]}));
  return absl::StrCat("[", absl::StrJoin(pairs, ", "), "]");
}

// XLA's CPU fails to run some products of bf16 into f32, if it has to transpose their left side.
bool may_give_f32(const Attributes& attributes, const Values& operands) {
  const bool is_a_plain_layer =
      operands[1].type.rank() == 2 && attributes.ints("lhs_batch").empty() &&
      attributes.ints("lhs_contract") == Ints{operands[0].type.rank() - 1};
  return operands[0].dtype() != bf16 || is_a_plain_layer;
}

// `dtype` is the type that holds the operands exactly.
Value dot_general(Builder& b, const Attributes& attributes, const Values& operands, DType dtype,
                  const TensorType& result) {
  const auto pair = [&](const std::string& kind) {
    return list(attributes.ints("lhs_" + kind)) + " x " + list(attributes.ints("rhs_" + kind));
  };
  const std::string batch =
      attributes.ints("lhs_batch").empty() ? "" : ", batching_dims = " + pair("batch");
  return b.typed(absl::StrCat("stablehlo.dot_general ", name_list(operands), batch,
                              ", contracting_dims = ", pair("contract"), ", precision = [",
                              precision_for(dtype), ", ", precision_for(dtype), "]"),
                 operands, {result})[0];
}

struct Convolution {
  // The first two axes of the operands and the result, in StableHLO's letters.
  const char* lhs = "b, f";
  const char* rhs = "o, i";
  Ints stride;
  Ints low;
  Ints high;
  Ints lhs_dilation;
  Ints rhs_dilation;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
};

Value convolve(Builder& b, const Convolution& how, const Values& operands, const Shape& result) {
  const std::string spatial = absl::StrJoin(range(std::ssize(how.stride)), ", ");
  const auto layout = [&](const char* first) {
    return absl::StrCat("[", first, ", ", spatial, "]");
  };
  const DType dtype = operands[0].dtype();
  const std::string precision = absl::StrCat("#stablehlo<precision ", precision_for(dtype), ">");
  return b.typed(
      absl::StrCat(
          "stablehlo.convolution(", name_list(operands), ") dim_numbers = ", layout(how.lhs), "x",
          layout(how.rhs), "->", layout(how.lhs), ", window = {stride = ", list(how.stride),
          ", pad = ", padding_text(how.low, how.high), ", lhs_dilate = ", list(how.lhs_dilation),
          ", rhs_dilate = ", list(how.rhs_dilation), "} {batch_group_count = ", how.batch_groups,
          " : i64, feature_group_count = ", how.feature_groups, " : i64, precision_config = [",
          precision, ", ", precision, "]}"),
      operands, {{accumulator_type(dtype), result}})[0];
}

// Independent convolutions on leading axes become further groups of one.
class Groups {
 public:
  Groups(Builder& b, const Shape& result, int64_t spatial)
      : b_(b), spatial_(spatial), count_(product(head(result, std::ssize(result) - spatial - 2))) {}

  int64_t count() const { return count_; }

  // [..., N, C, spatial] to [N, count * C, spatial], and [..., K, C, window] to [count * K, ...].
  Shape images(const Shape& shape) const { return scaled(shape, 1); }
  Shape weights(const Shape& shape) const { return scaled(shape, 0); }
  Value weights(const Value& w) const { return b_.reshape(w, weights(w.shape())); }
  Value images(const Value& x) const {
    return exchanged(x, count_, own(x.shape())[0], images(x.shape()));
  }
  Value images_apart(const Value& x, const Shape& shape) const {
    return exchanged(x, x.shape()[0], count_, shape);
  }

  // Reads `x` as [first, second, rest], and gives [second, first, rest] in `shape`.
  Value exchanged(const Value& x, int64_t first, int64_t second, const Shape& shape) const {
    if (first == 1 || second == 1) return b_.reshape(x, shape);
    const Value parts = b_.reshape(x, {first, second, x.type.num_elements() / first / second});
    return b_.reshape(b_.transpose(parts, {1, 0, 2}), shape);
  }

 private:
  Shape own(const Shape& shape) const { return tail(shape, spatial_ + 2); }
  Shape scaled(const Shape& shape, int axis) const {
    Shape result = own(shape);
    result[axis] *= count_;
    return result;
  }

  Builder& b_;
  int64_t spatial_;
  int64_t count_;
};

Value convolution(Builder& b, const Node& node, const Values& operands, const Shape& result) {
  const Ints& stride = node.attributes.ints("stride");
  const Ints& dilation = node.attributes.ints("dilation");
  const Ints& padding = node.attributes.ints("padding");
  const int64_t spatial = std::ssize(stride);
  const Groups merge(b, result, spatial);
  const int64_t groups = merge.count() * node.attributes.integer("groups");
  const Value lhs = merge.images(operands[0]);
  Convolution how = {.stride = stride,
                     .low = padding,
                     .high = padding,
                     .lhs_dilation = Ints(spatial, 1),
                     .rhs_dilation = dilation,
                     .feature_groups = groups};

  if (node.op == Op::convolution_backward_weight) {
    // The samples are summed as channels would be, and the output slides over the input.
    const Value output = merge.images(operands[1]);
    const Ints& window = node.attributes.ints("window");
    how.lhs = "f, b";
    how.rhs = "i, o";
    std::swap(how.stride, how.rhs_dilation);
    std::swap(how.feature_groups, how.batch_groups);
    for (int64_t i = 0; i < spatial; ++i) {
      const int64_t reach = (window[i] - 1) * dilation[i] + (output.shape()[2 + i] - 1) * stride[i];
      how.high[i] = reach + 1 - lhs.shape()[2 + i] - padding[i];
    }
    return b.reshape(convolve(b, how, {lhs, output}, merge.weights(result)), result);
  }

  Value weight = merge.weights(operands[1]);
  if (node.op == Op::convolution_backward_input) {
    // The mirrored weight slides over the output, whose elements are set `stride` apart.
    Shape shape = weight.shape();
    shape[0] /= groups;
    shape[1] *= groups;
    weight = b.reverse(merge.exchanged(weight, groups, shape[0], shape), range(2, 2 + spatial));
    how.rhs = "i, o";
    std::swap(how.stride, how.lhs_dilation);
    const Ints& size = node.attributes.ints("size");
    for (int64_t i = 0; i < spatial; ++i) {
      how.low[i] = (shape[2 + i] - 1) * dilation[i] - padding[i];
      how.high[i] = size[i] + padding[i] - (lhs.shape()[2 + i] - 1) * stride[i] - 1;
    }
  }
  return merge.images_apart(convolve(b, how, {lhs, weight}, merge.images(result)), result);
}

}  // namespace

Value contraction(Builder& b, const Node& node, const Values& operands, const TensorType& result) {
  if (operands[0].type.num_elements() == 0 || operands[1].type.num_elements() == 0) {
    return b.full(result, 0);
  }
  if (node.op == Op::dot_general) {
    // XLA sums in f32 whatever the result's type, although StableHLO does not promise that.
    const DType sum =
        may_give_f32(node.attributes, operands) ? accumulator_type(result.dtype) : result.dtype;
    return b.convert(dot_general(b, node.attributes, operands, result.dtype, {sum, result.shape}),
                     result.dtype);
  }
  return b.convert(convolution(b, node, operands, result.shape), result.dtype);
}

// Its decomposition would widen the operands of every half product.
Value linear(Builder& b, const Node& node, const Values& operands, const TensorType& result) {
  Values factors = {operands[0], operands[1]};
  if (!may_give_f32(node.attributes, factors)) factors = {b.widen(factors[0]), b.widen(factors[1])};
  const TensorType sum = {
      accumulator_type(result.dtype),
      infer_types(Op::dot_general, types_of(factors), node.attributes)[0].shape};
  const Value product =
      b.broadcast(dot_general(b, node.attributes, factors, result.dtype, sum), result.shape);
  const Value bias = b.broadcast(b.widen(operands[2]), result.shape);
  return b.convert(b.apply("add", {product, bias}), result.dtype);
}

Value pool(Builder& b, const Node& node, const Value& x, const TensorType& result) {
  const bool averages = node.op == Op::avg_pool;
  const Value terms = averages ? b.widen(x) : x;
  const auto for_each_axis = [&](const char* name, int64_t leading) {
    const Ints& spatial = node.attributes.ints(name);
    return joined(Ints(result.rank() - std::ssize(spatial), leading), spatial);
  };
  const Ints window = for_each_axis("window", 1);
  const Ints padding = for_each_axis("padding", 0);
  const Value start =
      b.full({terms.dtype()}, averages ? 0 : -std::numeric_limits<double>::infinity());
  const Values pooled = b.generic(
      "reduce_window", {terms, start},
      absl::StrCat("padding = dense<", padding_text(padding, padding),
                   "> : ", type_text({i64, {result.rank(), 2}}),
                   ", window_dilations = ", dense_array(for_each_axis("dilation", 1)),
                   ", window_dimensions = ", dense_array(window),
                   ", window_strides = ", dense_array(for_each_axis("stride", 1))),
      {b.combiner(averages ? "add" : "maximum", terms.dtype())}, {{terms.dtype(), result.shape}});
  if (!averages) return pooled[0];
  return b.convert(b.apply("divide", {pooled[0], b.like(pooled[0], product(window))}), x.dtype());
}

}  // namespace plait::internal::stablehlo
