// Chooses how each convolution is computed.
#include <algorithm>
#include <ranges>

#include "plait/exec/plan/ir/def_use.h"
#include "plait/exec/plan/lower/convolution_forms.h"
#include "plait/exec/plan/lower/library_calls.h"
#include "plait/exec/plan/lower/passes.h"
#include "plait/exec/plan/lower/rules.h"
#include "plait/graph/core/element.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

Geometry geometry_of(const Node& node, const Tensors& operands, const TensorType& result) {
  const Convolution all = describe_convolution(node.op, node.attributes,
                                               {operands[0].type(), operands[1].type()}, result);
  const int64_t rank = std::ssize(all.stride) + 2;
  return {product(head(all.input, std::ssize(all.input) - rank)), all.groups, tail(all.input, rank),
          tail(all.weight, rank), tail(all.output, rank)};
}

// Contracts [B, G, M, K] with [B, G, K, N].
Tensor grouped_matmul(const Tensor& lhs, const Tensor& rhs) {
  return record(Op::dot_general, {lhs, rhs},
                {{"lhs_batch", Ints{0, 1}},
                 {"lhs_contract", Ints{3}},
                 {"rhs_batch", Ints{0, 1}},
                 {"rhs_contract", Ints{2}}});
}

// A convolution as a product of matrices. With T = N x output positions, and D = the channels of a
// group x the window, the input's patches are [B, G, T, D], the weight is [B, G, K, D] and the
// output is [B, G, T, K].
class ConvolutionAsMatmul {
 public:
  ConvolutionAsMatmul(Op op, const Attributes& attributes, Geometry geometry,
                      bool is_output = false)
      : attributes_(attributes),
        g_(std::move(geometry)),
        n_(g_.spatial_rank()),
        positions_(g_.output[0] * product(g_.spatial(g_.output))),
        depth_(product(tail(g_.weight, n_ + 1))),
        filters_(g_.weight[0] / g_.groups),
        // Either the patches or a weight gradient that is an output get a slow layout. Let it be
        // the smaller one.
        channels_last_(op != Op::convolution_backward_weight || !is_output ||
                       positions_ > filters_) {}

  Tensor output(const Tensor& input, const Tensor& weight) const {
    const Tensor rows = grouped_matmul(patches(input), swap_axes(filters(weight), 2, 3));
    return transpose(reshape(rows, picked(output_shape(), output_order())),
                     inverse_permutation(output_order()));
  }

  Tensor weight(const Tensor& input, const Tensor& output) const {
    const Tensor rows = grouped_matmul(swap_axes(output_rows(output), 2, 3), patches(input));
    return transpose(reshape(rows, picked(weight_shape(), weight_order())),
                     inverse_permutation(weight_order()));
  }

  Tensor input(const Tensor& output, const Tensor& weight) const {
    // The patches are summed, so they must not be rounded first.
    const DType wide = accumulator_type(output.dtype());
    const Tensor rows =
        grouped_matmul(output_rows(converted(output, wide)), filters(converted(weight, wide)));
    const Tensor windows = transpose(reshape(rows, picked(patch_shape(), patch_order())),
                                     inverse_permutation(patch_order()));
    const Ints& padding = attributes_.ints("padding");
    Ints padded = g_.spatial(g_.input);
    for (int64_t i = 0; i < n_; ++i) padded[i] += 2 * padding[i];
    Tensor x = record(Op::fold, {windows}, steps().with("size", padded));
    for (int64_t i = 0; i < n_; ++i) x = slice(x, 4 + i, padding[i], padded[i] - padding[i]);
    return converted(x, output.dtype());
  }

 private:
  Attributes steps() const {
    return {{"dilation", attributes_.ints("dilation")}, {"stride", attributes_.ints("stride")}};
  }

  // Each tensor with its channels split into groups, and the order that makes it a matrix.
  Shape input_head() const { return {g_.batch, g_.input[0], g_.groups, g_.weight[1]}; }
  Shape patch_shape() const {
    return joined(input_head(), g_.spatial(g_.output), g_.spatial(g_.weight));
  }
  Ints patch_order() const {
    return joined({0, 2, 1}, range(4, 4 + n_), depth_order(range(4 + n_, 4 + 2 * n_)));
  }
  Shape weight_shape() const {
    return joined({g_.batch, g_.groups, filters_}, tail(g_.weight, n_ + 1));
  }
  Ints weight_order() const { return joined({0, 1, 2}, depth_order(range(4, 4 + n_))); }
  Shape output_shape() const {
    return joined({g_.batch, g_.output[0], g_.groups, filters_}, g_.spatial(g_.output));
  }
  Ints output_order() const { return joined({0, 2, 1}, range(4, 4 + n_), {3}); }
  Ints depth_order(const Ints& window) const {
    return channels_last_ ? joined(window, {3}) : joined({3}, window);
  }

  Tensor patches(const Tensor& input) const {
    std::vector<std::pair<int64_t, int64_t>> widths(4);
    for (const int64_t width : attributes_.ints("padding")) widths.emplace_back(width, width);
    const Tensor padded = pad(reshape(input, joined(input_head(), g_.spatial(g_.input))), widths);
    const Tensor windows =
        record(Op::unfold, {padded}, steps().with("window", g_.spatial(g_.weight)));
    return reshape(transpose(windows, patch_order()), {g_.batch, g_.groups, positions_, depth_});
  }
  Tensor filters(const Tensor& weight) const {
    return reshape(transpose(reshape(weight, weight_shape()), weight_order()),
                   {g_.batch, g_.groups, filters_, depth_});
  }
  Tensor output_rows(const Tensor& output) const {
    return reshape(transpose(reshape(output, output_shape()), output_order()),
                   {g_.batch, g_.groups, positions_, filters_});
  }

  const Attributes& attributes_;
  Geometry g_;
  int64_t n_;
  int64_t positions_;
  int64_t depth_;
  int64_t filters_;
  bool channels_last_;
};

bool prefers_cudnn(const Node& node, const Geometry& g, DType dtype) {
  if (g.batch == 1 || node.op != Op::convolution_backward_weight) return true;
  // Per-sample weight gradients. On Hopper, cuDNN's grouped kernels beat unfolding only for wide
  // layers on large images, with a real window and stride 1.
  return is_half(dtype) && g.weight[1] % 64 == 0 && g.weight[0] % 64 == 0 &&
         product(g.spatial(g.output)) >= 256 && product(g.spatial(g.weight)) > 1 &&
         product(node.attributes.ints("stride")) == 1;
}

// The same convolution with its leading axes as further groups, and at least two spatial axes.
std::optional<Tensor> as_grouped_convolution(const Node& node, const Tensors& operands,
                                             const TensorType& result, const Geometry& g,
                                             const PlanOptions& options) {
  const bool is_1d = g.spatial_rank() == 1;
  const auto spatial = [&](const Shape& shape) {
    return is_1d ? Shape{1, shape.back()} : g.spatial(shape);
  };
  const auto grouped = [&](const Shape& shape, bool is_weight) {
    return joined(
        is_weight ? Shape{g.batch * shape[0], shape[1]} : Shape{shape[0], g.batch * shape[1]},
        spatial(shape));
  };
  Attributes attributes = node.attributes.with("groups", g.batch * g.groups);
  for (const auto& [name, value] : node.attributes) {
    const Ints* list = std::get_if<Ints>(&value);
    if (is_1d && list != nullptr)
      attributes.set(name, inserted(*list, 0, name == "padding" ? 0 : 1));
  }

  const bool gives_weight = node.op == Op::convolution_backward_weight;
  const int64_t rank = g.spatial_rank() + 2;
  const auto merged_type = [&](const TensorType& type, bool is_weight) {
    return TensorType{type.dtype, grouped(tail(type.shape, rank), is_weight)};
  };
  const Types types = {merged_type(operands[0].type(), false),
                       merged_type(operands[1].type(), !gives_weight)};
  const Convolution call =
      describe_convolution(node.op, attributes, types, merged_type(result, gives_weight));
  const bool is_depthwise = suits_depthwise_kernel(call, options.target);
  if (!is_depthwise && !(prefers_cudnn(node, g, result.dtype) && options.can_call(call)))
    return std::nullopt;
  Tensors merged;
  for (size_t i = 0; i < 2; ++i) {
    const Tensor x = reshape(operands[i], joined({g.batch}, tail(operands[i].shape(), rank)));
    merged.push_back(reshape(i == 1 && !gives_weight ? x : swap_axes(x, 0, 1), types[i].shape));
  }
  const Shape own = tail(result.shape, rank);
  const Tensor y = is_depthwise ? record_depthwise(call, merged, options.target)
                                : record(node.op, {merged[0], merged[1]}, attributes);
  return gives_weight ? y : swap_axes(reshape(y, inserted(own, 1, g.batch)), 0, 1);
}

// Each channel has its own window, so there is no matrix to speak of. The sum runs along the
// channels, where they are adjacent.
Tensor depthwise_as_sum(Op op, const Attributes& attributes, const Tensors& operands,
                        const Geometry& g) {
  const int64_t rank = g.spatial_rank();
  const DType dtype = operands[0].dtype();
  const auto wide = [&](const Tensor& x, const Shape& shape) {
    return converted(reshape(x, shape), accumulator_type(dtype));
  };
  std::vector<std::pair<int64_t, int64_t>> widths(3);
  for (const int64_t width : attributes.ints("padding")) widths.emplace_back(width, width);
  const Shape window = g.spatial(g.weight);
  const Tensor windows =
      record(Op::unfold, {pad(wide(operands[0], joined({g.batch}, g.input)), widths)},
             {{"dilation", attributes.ints("dilation")},
              {"stride", attributes.ints("stride")},
              {"window", window}});
  const bool gives_weight = op == Op::convolution_backward_weight;
  const Tensor other =
      wide(operands[1], gives_weight ? joined({g.batch}, g.output, Shape(rank, 1))
                                     : joined({g.batch, 1, g.groups}, Shape(rank, 1), window));
  const Ints axes = gives_weight ? joined({1}, range(3, 3 + rank)) : range(3 + rank, 3 + 2 * rank);
  return converted(record(Op::sum, {windows * other}, {{"axes", axes}}), dtype);
}

// With stride 1, the input's gradient is a convolution with the weight turned round. The CPU reads
// its patches in place, whereas a fold would store them.
std::optional<Tensor> as_forward_convolution(const Node& node, const Tensors& operands,
                                             const Geometry& g) {
  const Shape window = g.spatial(g.weight);
  Ints padding = node.attributes.ints("padding");
  for (size_t i = 0; i < window.size(); ++i) {
    padding[i] = node.attributes.ints("dilation")[i] * (window[i] - 1) - padding[i];
  }
  if (product(node.attributes.ints("stride")) != 1 || std::ranges::min(padding) < 0)
    return std::nullopt;
  const int64_t filters = g.weight[0] / g.groups;
  Tensor weight = swap_axes(
      reshape(operands[1], joined({g.batch, g.groups, filters, g.weight[1]}, window)), 2, 3);
  weight = flip(weight, range(4, weight.rank()));
  const Geometry turned = {g.batch, g.groups, g.output, joined({g.input[1], filters}, window),
                           g.input};
  const Attributes attributes = node.attributes.with("padding", padding);
  if (g.is_depthwise())
    return depthwise_as_sum(Op::convolution, attributes, {operands[0], weight}, turned);
  return ConvolutionAsMatmul(Op::convolution, attributes, turned).output(operands[0], weight);
}

Tensor lowered(const Node& node, const Tensors& operands, const TensorType& result, bool is_output,
               const PlanOptions& options) {
  const Geometry geometry = geometry_of(node, operands, result);
  if (auto y = as_pointwise_matmul(node, operands, geometry, options)) return *y;
  if (auto y = with_window_as_channels(node, operands, geometry, options)) return *y;
  if (auto y = with_padded_channels(node, operands, geometry, options)) return *y;
  if (auto y = as_grouped_convolution(node, operands, result, geometry, options)) return *y;
  if (node.op == Op::convolution_backward_input && !options.target.is_gpu()) {
    if (auto y = as_forward_convolution(node, operands, geometry)) return *y;
  }
  if (node.op != Op::convolution_backward_input && geometry.is_depthwise() &&
      !options.target.is_gpu()) {
    return depthwise_as_sum(node.op, node.attributes, operands, geometry);
  }
  const ConvolutionAsMatmul unfolded(node.op, node.attributes, geometry, is_output);
  if (node.op == Op::convolution) return unfolded.output(operands[0], operands[1]);
  return node.op == Op::convolution_backward_input ? unfolded.input(operands[0], operands[1])
                                                   : unfolded.weight(operands[0], operands[1]);
}

}  // namespace

Convolution describe_convolution(Op op, const Attributes& attributes, const Types& operands,
                                 const TensorType& result) {
  Convolution call{.dtype = result.dtype,
                   .input = operands[0].shape,
                   .weight = operands[1].shape,
                   .output = result.shape,
                   .stride = attributes.ints("stride"),
                   .padding = attributes.ints("padding"),
                   .dilation = attributes.ints("dilation"),
                   .groups = attributes.integer("groups")};
  if (op == Op::convolution_backward_input) {
    call.computes = ConvolutionResult::input;
    std::swap(call.input, call.output);
  } else if (op == Op::convolution_backward_weight) {
    call.computes = ConvolutionResult::weight;
    std::swap(call.weight, call.output);
  }
  return call;
}

GraphData lower_convolutions(GraphData graph, const PlanOptions& options) {
  // Or what one is a view or a cast of.
  std::vector<bool> is_output(graph.types.size());
  for (const NamedValue& output : graph.outputs) is_output[output.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if ((only_rearranges(node.op) || node.op == Op::cast) && is_output[node.results[0]])
      is_output[node.operands[0]] = true;
  }
  return replace_ops(
      std::move(graph),
      {Op::convolution, Op::convolution_backward_input, Op::convolution_backward_weight},
      [&](const Node& node, const Tensors& operands, const TensorType& result) {
        return Tensors{reshape(lowered(node, operands, result, is_output[node.results[0]], options),
                               result.shape)};
      });
}

GraphData unfold_per_sample_convolutions(GraphData graph) {
  return replace_ops(
      std::move(graph), {Op::convolution_backward_weight},
      [](const Node& node, const Tensors& operands, const TensorType& result) {
        const Geometry geometry = geometry_of(node, operands, result);
        if (geometry.batch < 2 || geometry.is_depthwise() || result.num_elements() == 0 ||
            operands[0].type().num_elements() == 0)
          return Tensors{};
        const ConvolutionAsMatmul unfolded(node.op, node.attributes, geometry);
        return Tensors{reshape(unfolded.weight(operands[0], operands[1]), result.shape)};
      });
}

const Invariant kCudnnConvolutions = {
    "A convolution has no leading axes, and two or three spatial ones.", [](const Draft& draft) {
      check_nodes(draft.graph, [&](const Node& node) {
        if (!is_convolution(node.op)) return true;
        const int64_t spatial = std::ssize(node.attributes.ints("stride"));
        return spatial >= 2 && draft.graph.types[node.results[0]].rank() == spatial + 2;
      });
    }};

}  // namespace plait::internal
