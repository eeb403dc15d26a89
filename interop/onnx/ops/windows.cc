// Convolutions and pooling. Plait's ops pad both sides alike, so any other padding is a step of
// its own.
#include <algorithm>

#include "plait/interop/onnx/ops/steps.h"

namespace plait::internal::onnx {
namespace {

// Each list has a number for each spatial axis.
struct Window {
  Window(Operation& op, const Ints& kernel_sizes, int64_t spatial_rank)
      : rank(spatial_rank),
        kernel(checked_list(kernel_sizes, "the kernel's shape", rank, 1)),
        stride(checked_list(op.ints("strides", Ints(rank, 1)), "strides", rank, 1)),
        dilation(checked_list(op.ints("dilations", Ints(rank, 1)), "dilations", rank, 1)),
        auto_pad(op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})),
        overhang(rank, 0) {
    const Ints zeros(2 * rank, 0);
    const Ints pads = checked_list(op.ints("pads", zeros), "pads", 2 * rank, 0);
    if (auto_pad != "NOTSET" && pads != zeros) fail("it has both pads and auto_pad.");
    low = head(pads, rank);
    high = tail(pads, rank);
  }

  bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  int64_t span(int64_t i) const { return (kernel[i] - 1) * dilation[i] + 1; }

  void share_padding(int64_t i, Dim total) {
    total = max(total, 0);
    low[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    high[i] = total - low[i];
  }

  // For sliding over `sizes`.
  void fit(const Shape& sizes, bool rounds_up) {
    for (int64_t i = 0; i < rank; ++i) {
      const Dim size = sizes[i];
      if (keeps_size()) {
        share_padding(i, (divided_up(size, stride[i]) - 1) * stride[i] + span(i) - size);
      }
      if (!rounds_up || auto_pad != "NOTSET") continue;
      const Dim slack = size + low[i] + high[i] - span(i);
      if (surely_at_most(slack, -stride[i])) continue;  // No window fits.
      if (size.is_named()) {
        // The most room that adds no window too many, and none that starts in the end's padding.
        overhang[i] = std::min(stride[i] - 1, span(i) - 1 - high[i]);
        if (overhang[i] >= 0) continue;
        overhang[i] = 0;
      }
      Dim last_start = divided_up(slack, stride[i]) * stride[i];
      // A window does not start in the padding at the end.
      if (last_start >= size + low[i]) last_start = last_start - stride[i];
      overhang[i] = fixed_size(last_start - slack, "the overhang of the last window");
      if (overhang[i] < 0 && overhang[i] > -stride[i]) overhang[i] = 0;
    }
  }

  Ints high_and_overhang() const {
    Ints widths = high;
    for (int64_t i = 0; i < rank; ++i) widths[i] = Dim(widths[i]) + overhang[i];
    return widths;
  }

  Attributes steps() const { return {{"dilation", dilation}, {"stride", stride}}; }

  int64_t rank;
  Ints kernel;
  Ints stride;
  Ints dilation;
  std::string auto_pad;
  Ints low;
  Ints high;
  Ints overhang;  // by which ceil_mode lets the last window pass the padding
};

Shape spatial_sizes(const Tensor& x) {
  check_rank(x, 3);
  return tail(x.shape(), x.rank() - 2);
}

Window convolution_window(Operation& op) {
  const Tensor x = op.floats(0);
  const Tensor weight = op.input(1);
  check_one_type({x, weight});
  check_rank(weight, x.rank(), x.rank());
  const Shape kernel = spatial_sizes(weight);
  if (op.ints("kernel_shape", kernel) != kernel) {
    fail("kernel_shape is not that of the weight ", to_string(weight.type()), ".");
  }
  return {op, kernel, x.rank() - 2};
}

Tensor with_bias(Operation& op, const Tensor& y) {
  if (!op.has_input(2)) return y;
  check_one_type({y, op.input(2)});
  check_has_shape(op.input(2), {y.size(1)}, "the bias");
  return record(Op::bias_add, {y, along(op.input(2), 0, y.rank() - 1)});
}

Results convert_conv(Operation& op) {
  Window window = convolution_window(op);
  Tensor x = op.input(0);
  window.fit(spatial_sizes(x), false);
  const bool is_even = window.low == window.high && !any_named(window.low);
  if (!is_even) x = pad_or_crop(x, window.low, window.high);
  const Attributes attributes = window.steps()
                                    .with("groups", op.integer("group", 1))
                                    .with("padding", is_even ? window.low : Ints(window.rank, 0));
  return with_bias(op, record(Op::convolution, {x, op.input(1)}, attributes));
}

Results convert_conv_transpose(Operation& op) {
  Window window = convolution_window(op);
  const int64_t rank = window.rank;
  const Ints sizes = checked_sizes(spatial_sizes(op.input(0)), "the input's shape", rank, 1);
  const Ints extra =
      checked_list(op.ints("output_padding", Ints(rank, 0)), "output_padding", rank, 0);
  const bool is_sized = op.has("output_shape");
  Ints wanted = op.ints("output_shape", sizes);
  // Some exporters give the batch and the channels too.
  if (std::ssize(wanted) == rank + 2) wanted = tail(wanted, rank);
  wanted = checked_sizes(wanted, "output_shape", rank, 1);

  Ints whole;
  Ints before;
  Ints after;
  bool is_plain = true;
  for (int64_t i = 0; i < rank; ++i) {
    whole.push_back((Dim(sizes[i]) - 1) * window.stride[i] + window.span(i));
    if (is_sized || window.keeps_size()) {
      if (!is_sized) wanted[i] = Dim(sizes[i]) * window.stride[i];
      window.share_padding(i, Dim(whole[i]) + extra[i] - wanted[i]);
    } else {
      wanted[i] = Dim(whole[i]) + extra[i] - window.low[i] - window.high[i];
    }
    before.push_back(-Dim(window.low[i]));
    after.push_back(Dim(wanted[i]) + window.low[i] - whole[i]);
    is_plain = is_plain && !is_named(before[i]) && !is_named(after[i]) && after[i] >= before[i] &&
               after[i] - before[i] < window.stride[i];
  }
  const Tensor y = record(Op::conv_transpose, {op.input(0), op.input(1)},
                          window.steps()
                              .with("groups", op.integer("group", 1))
                              .with("padding", is_plain ? window.low : Ints(rank, 0))
                              .with("size", is_plain ? wanted : whole));
  return with_bias(op, is_plain ? y : pad_or_crop(y, before, after));
}

Results convert_causal_conv(Operation& op) {
  const Tensor x = op.floats(0);
  const Tensor weight = op.input(1);
  check_rank(x, 3, 3);
  check_rank(weight, 3, 3);
  const int64_t dilation = checked_number(op.integer("dilation", 1), "dilation", 1);
  const int64_t history = (checked_number(weight.size(2), "the kernel", 1) - 1) * dilation;
  const Shape state_shape = {x.size(0), x.size(1), history};
  const Tensor past = op.has_input(3) ? op.input(3) : zeros(state_shape, x.dtype());
  check_one_type({x, weight, past});
  check_has_shape(past, state_shape, "the past state");
  check_has_shape(weight, {x.size(1), 1, weight.size(2)}, "the weight");
  const Tensor samples = concat({past, x}, 2);
  const bool is_plain = op.choice("activation", {"none", "silu", "swish"}) == "none";
  op.ignore_input(2);
  Tensor y = x;
  if (x.type().num_elements() > 0) {
    const Tensor taps = wide(weight);
    y = conv1d(wide(samples), taps, {.dilation = dilation, .groups = x.size(1)});
    if (op.has_input(2)) y = record(Op::bias_add, {y, along(op.input(2), 0, 2)});
  }
  return Tensors{as(is_plain ? y : silu(y), x.dtype()), slice(samples, 2, x.size(2))};
}

Results convert_col2im(Operation& op) {
  const Tensor x = op.floats(0);
  check_rank(x, 3, 3);
  const Ints image = op.known_ints(1);
  const int64_t rank = std::ssize(image);
  const Window window(op, op.known_ints(2), rank);
  check_shape(window.kernel);
  Ints padded = checked_list(image, "the image's shape", rank, 1);
  Ints positions;
  Ints before;
  Ints after;
  for (int64_t i = 0; i < rank; ++i) {
    padded[i] += window.low[i] + window.high[i];
    positions.push_back(
        count_windows(padded[i], window.kernel[i], window.stride[i], window.dilation[i]));
    before.push_back(-window.low[i]);
    after.push_back(-window.high[i]);
  }
  const Shape outer = {x.size(0), Dim(x.size(1)) / product(window.kernel)};
  const Tensor blocks = reshape(x, joined(outer, {product(window.kernel), x.size(2)}));
  const Tensor windows = reshape(swap_axes(blocks, 2, 3), joined(outer, positions, window.kernel));
  return pad_or_crop(record(Op::fold, {windows}, window.steps().with("size", padded)), before,
                     after);
}

Window pooling_window(Operation& op) {
  const Shape sizes = spatial_sizes(op.input(0));
  Window window(op, op.ints("kernel_shape"), std::ssize(sizes));
  window.fit(sizes, op.flag("ceil_mode"));
  return window;
}

// `neutral` is what the op itself pads with.
Tensor pooled(Op pool, const Tensor& x, const Window& window, double neutral) {
  const Ints high = window.high_and_overhang();
  bool is_plain = window.low == high && !any_named(high);
  for (int64_t i = 0; i < window.rank; ++i) is_plain = is_plain && 2 * high[i] <= window.kernel[i];
  return record(pool, {is_plain ? x : pad_or_crop(x, window.low, high, neutral)},
                window.steps()
                    .with("window", window.kernel)
                    .with("padding", is_plain ? high : Ints(window.rank, 0)));
}

// In the flattened `x`, of the first largest element of each window.
Tensor positions_of_maxima(const Tensor& x, const Tensor& maxima, const Window& window) {
  const auto windows_of = [&](const Tensor& values, Scalar outside) {
    return record(Op::unfold,
                  {pad_or_crop(values, window.low, window.high_and_overhang(), outside)},
                  window.steps().with("window", window.kernel));
  };
  const Dim count = x.type().num_elements();
  const int64_t beyond = count.bounds().max;
  const Tensor values = windows_of(x, -kInfinity);
  const Tensor positions = windows_of(reshape(iota(count), x.shape()), beyond);
  const Tensor ties = values == reshape(maxima, joined(maxima.shape(), Ints(window.rank, 1)));
  return amin(where(logical_or(ties, is_nan(values)), positions, beyond),
              range(x.rank(), values.rank()));
}

Results convert_max_pool(Operation& op) {
  const DType dtype = op.input(0).dtype();
  const Tensor x = dtype == u8 || dtype == i8 ? as(op.input(0), f32) : op.floats(0);
  const Window window = pooling_window(op);
  const Tensor maxima = pooled(Op::max_pool, x, window, -kInfinity);
  const bool is_column_major = op.flag("storage_order");
  if (!op.wants_output(1)) return as(maxima, dtype);
  Tensor positions = positions_of_maxima(x, maxima, window);
  if (is_column_major) {
    Ints order = range(x.rank());
    std::reverse(order.begin() + 2, order.end());
    const Tensor numbers = reshape(iota(x.type().num_elements()), picked(x.shape(), order));
    positions = take(flatten(transpose(numbers, order)), 0, positions);
  }
  return Tensors{as(maxima, dtype), positions};
}

Results convert_average_pool(Operation& op) {
  const Tensor x = op.floats(0);
  const Window window = pooling_window(op);
  const Ints none(window.rank, 0);
  const bool counts_padding = op.flag("count_include_pad");
  if (window.overhang == none && (counts_padding || (window.low == none && window.high == none))) {
    return pooled(Op::avg_pool, x, window, 0);
  }
  // ONNX's tests count the overhang, and ONNX Runtime and PyTorch do not. What exporters mean
  // settles that, but none of them writes dilations.
  if (counts_padding && window.dilation != Ints(window.rank, 1)) {
    refuse("count_include_pad is not supported where ceil_mode and dilations make it ambiguous.");
  }
  // Dividing by the share of each window that counts corrects the mean.
  const Tensor values = wide(x);
  const Tensor counted = pad_or_crop(ones(joined({1, 1}, spatial_sizes(x)), values.dtype()),
                                     window.low, window.high, counts_padding ? 1 : 0);
  Window rest = window;
  rest.low = rest.high = none;
  const Tensor shares = pooled(Op::avg_pool, counted, rest, 0);
  return as(pooled(Op::avg_pool, values, window, 0) / shares, x.dtype());
}

double norm_order(Operation& op) {
  return op.opset() < 2 ? op.real("p", 2) : static_cast<double>(op.integer("p", 2));
}

Results convert_lp_pool(Operation& op) {
  const Window window = pooling_window(op);
  const Tensor x = pad_or_crop(op.floats(0), window.low, window.high_and_overhang());
  const Tensor windows = record(Op::unfold, {x}, window.steps().with("window", window.kernel));
  return vector_norm(windows, norm_order(op), range(x.rank(), windows.rank()));
}

Results convert_max_unpool(Operation& op) {
  const Tensor x = op.input(0);
  const Ints sizes = checked_sizes(spatial_sizes(x), "the input's shape", x.rank() - 2, 0);
  const Window window(op, op.ints("kernel_shape"), x.rank() - 2);
  check_has_shape(op.input(1), x.shape(), "the indices");
  Shape shape = head(x.shape(), 2);
  for (int64_t i = 0; i < window.rank; ++i) {
    shape.push_back((Dim(sizes[i]) - 1) * window.stride[i] + window.kernel[i] - window.low[i] -
                    window.high[i]);
  }
  if (op.has_input(2)) shape = checked_sizes(op.known_sizes(2), "output_shape", x.rank(), 0);
  const Tensor blank = flatten(zeros(shape, x.dtype()));
  const Tensor indices = flatten(op.input(1));
  return reshape(scatter(blank, 0, indices, flatten(x)), shape);
}

Ints spatial_axes(Operation& op) {
  check_rank(op.input(0), 2);
  return range(2, op.input(0).rank());
}

Results convert_global_lp_pool(Operation& op) {
  return vector_norm(op.floats(0), norm_order(op), spatial_axes(op), true);
}

}  // namespace

Converters window_converters() {
  return {
      {"AveragePool", 1, convert_average_pool},
      {"CausalConvWithState", 27, convert_causal_conv},
      {"Col2Im", 18, convert_col2im},
      {"Conv", 1, convert_conv},
      {"ConvTranspose", 1, convert_conv_transpose},
      {"GlobalAveragePool", 1,
       [](Operation& op) -> Results { return mean(op.floats(0), spatial_axes(op), true); }},
      {"GlobalLpPool", 1, convert_global_lp_pool},
      {"GlobalMaxPool", 1,
       [](Operation& op) -> Results { return amax(op.floats(0), spatial_axes(op), true); }},
      {"LpPool", 1, convert_lp_pool},
      {"MaxPool", 1, convert_max_pool},
      {"MaxUnpool", 9, convert_max_unpool},
  };
}

}  // namespace plait::internal::onnx
