// Type rules of the ops that slide a window: unfold, fold, convolutions and pooling.
#include "plait/graph/core/fail.h"
#include "plait/graph/type_rules/type_rules.h"

namespace plait::internal {
namespace {

// Keeps products of two window parameters far from overflow.
constexpr int64_t kMaxWindowParameter = int64_t{1} << 30;

void check_list(const Ints& values, const char* name, size_t count, int64_t least,
                int64_t most = kMaxWindowParameter) {
  if (values.size() != count) {
    fail(name, " is ", bracketed(values), ", but there are ", count, " spatial axes.");
  }
  for (const int64_t value : values) {
    if (value < least) fail(name, " is ", bracketed(values), ", but must be at least ", least, ".");
    if (value > most && !is_named(value))
      fail(name, " is ", bracketed(values), ", which is too large.");
  }
}

int64_t spatial_rank(const Attributes& attributes) {
  const int64_t rank = std::ssize(attributes.ints("stride"));
  if (rank == 0) fail("needs at least one spatial axis.");
  return rank;
}

void check_rank(const TensorType& type, int64_t least) {
  if (type.rank() < least) fail(to_string(type), " needs at least ", least, " axes.");
}

// The number of window positions along each spatial axis. unfold and fold have no padding.
Ints positions(const Ints& sizes, const Ints& window, const Attributes& attributes, bool padded) {
  const size_t count = spatial_rank(attributes);
  const Ints& stride = attributes.ints("stride");
  const Ints& dilation = attributes.ints("dilation");
  const Ints padding = padded ? attributes.ints("padding") : Ints(count, 0);
  check_list(sizes, "the spatial size", count, 1, kMaxElements);
  check_list(window, "the window", count, 1);
  check_list(stride, "the stride", count, 1);
  check_list(dilation, "the dilation", count, 1);
  check_list(padding, "the padding", count, 0);
  Ints result;
  for (size_t i = 0; i < count; ++i) {
    result.push_back(
        count_windows(Dim(sizes[i]) + 2 * padding[i], window[i], stride[i], dilation[i]));
  }
  if (contains(result, 0)) {
    fail("the window ", bracketed(window), " with dilation ", bracketed(dilation),
         " does not fit in the spatial size ", bracketed(sizes), " with padding ",
         bracketed(padding), ".");
  }
  return result;
}

// One of a convolution's three tensors, taken apart.
struct ConvolutionShape {
  Shape leading;
  int64_t outer;  // N, or K for a weight
  int64_t inner;  // channels
  Shape spatial;
};

ConvolutionShape split(const TensorType& type, const Attributes& attributes) {
  const int64_t spatial = spatial_rank(attributes);
  check_rank(type, spatial + 2);
  const int64_t leading = type.rank() - spatial - 2;
  return {head(type.shape, leading), type.shape[leading], type.shape[leading + 1],
          tail(type.shape, spatial)};
}

int64_t group_count(const Attributes& attributes) {
  const int64_t groups = attributes.integer("groups");
  if (groups < 1) fail("groups is ", groups, ", but must be at least 1.");
  return groups;
}

void check_output(const TensorType& input, const TensorType& weight, const TensorType& output,
                  const Attributes& attributes) {
  check_graph_shape(input.shape);
  check_graph_shape(weight.shape);
  const TensorType expected = convolution_type({input, weight}, attributes)[0];
  if (expected != output) {
    fail(to_string(output), " is not the convolution of ", to_string(input), " with the weight ",
         to_string(weight), ", which is ", to_string(expected), ".");
  }
}

}  // namespace

Types unfold_type(const Types& operands, const Attributes& attributes) {
  const TensorType& input = operands[0];
  const int64_t spatial = spatial_rank(attributes);
  const Ints& window = attributes.ints("window");
  check_rank(input, spatial);
  return {{input.dtype,
           joined(head(input.shape, input.rank() - spatial),
                  positions(tail(input.shape, spatial), window, attributes, false), window)}};
}

Types fold_type(const Types& operands, const Attributes& attributes) {
  const TensorType& windows = operands[0];
  const int64_t spatial = spatial_rank(attributes);
  const Ints& size = attributes.ints("size");
  check_rank(windows, 2 * spatial);
  const Ints expected = positions(size, tail(windows.shape, spatial), attributes, false);
  if (head(tail(windows.shape, 2 * spatial), spatial) != expected) {
    fail(to_string(windows), " does not hold the ", bracketed(expected), " windows of the size ",
         bracketed(size), ".");
  }
  return {{windows.dtype, joined(head(windows.shape, windows.rank() - 2 * spatial), size)}};
}

Types convolution_type(const Types& operands, const Attributes& attributes) {
  const ConvolutionShape input = split(operands[0], attributes);
  const ConvolutionShape weight = split(operands[1], attributes);
  const int64_t groups = group_count(attributes);
  const auto both = [&] {
    return absl::StrCat("the input is ", to_string(operands[0]), " and the weight ",
                        to_string(operands[1]));
  };
  if (input.leading != weight.leading) fail(both(), ", whose leading axes differ.");
  if (!exact_quotient(input.inner, groups) || (Dim(input.inner) / groups).code() != weight.inner) {
    fail(both(), ": the input has ", to_string(Dim(input.inner)),
         " channels, but the weight is for ", to_string(Dim(weight.inner)),
         groups == 1 ? "." : absl::StrCat(" in each of ", groups, " groups."));
  }
  if (!exact_quotient(weight.outer, groups)) {
    fail(both(), ": ", to_string(Dim(weight.outer)), " output channels do not divide into ", groups,
         " groups.");
  }
  return {{operands[0].dtype, joined(input.leading, {input.outer, weight.outer},
                                     positions(input.spatial, weight.spatial, attributes, true))}};
}

Types convolution_backward_input_type(const Types& operands, const Attributes& attributes) {
  const ConvolutionShape output = split(operands[0], attributes);
  const ConvolutionShape weight = split(operands[1], attributes);
  const int64_t groups = group_count(attributes);
  if (output.inner != weight.outer) {
    fail(to_string(operands[0]), " has ", to_string(Dim(output.inner)),
         " channels, but the weight ", to_string(operands[1]), " is for ",
         to_string(Dim(weight.outer)), ".");
  }
  check_graph_shape({weight.inner, groups});
  const TensorType input = {
      operands[0].dtype,
      joined(output.leading, {output.outer, Dim(weight.inner) * groups}, attributes.ints("size"))};
  check_output(input, operands[1], operands[0], attributes);
  return {input};
}

Types convolution_backward_weight_type(const Types& operands, const Attributes& attributes) {
  const ConvolutionShape input = split(operands[0], attributes);
  const ConvolutionShape output = split(operands[1], attributes);
  const TensorType weight = {
      operands[0].dtype,
      joined(input.leading, {output.inner, Dim(input.inner) / group_count(attributes)},
             attributes.ints("window"))};
  check_output(operands[0], weight, operands[1], attributes);
  return {weight};
}

Types pool_type(const Types& operands, const Attributes& attributes) {
  const TensorType& input = operands[0];
  const int64_t spatial = spatial_rank(attributes);
  const Ints& window = attributes.ints("window");
  check_rank(input, spatial);
  const Ints sizes = positions(tail(input.shape, spatial), window, attributes, true);
  const Ints& padding = attributes.ints("padding");
  for (int64_t i = 0; i < spatial; ++i) {
    if (2 * padding[i] > fixed_size(window[i], "the window")) {
      fail("the padding ", bracketed(padding), " is more than half the window ", bracketed(window),
           ".");
    }
  }
  return {{input.dtype, joined(head(input.shape, input.rank() - spatial), sizes)}};
}

Types pool_backward_type(const Types& operands, const Attributes& attributes) {
  check_cotangent(operands[0], pool_type({operands[1]}, attributes)[0]);
  return {operands[1]};
}

}  // namespace plait::internal
