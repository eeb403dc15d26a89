// Transposes of the ops that move and add up elements: views, indexing, average pooling and the
// Fourier transform. Those of slice and gather are in cotangent_sum.cc.
#include "plait/graph/fft_form.h"
#include "plait/rewrite/autodiff/rules/vjp_rules.h"
#include "plait/trace/ops.h"

namespace plait::internal {
namespace {

Tensor box(const Tensor& x, const Ints& start, const Ints& stop, const Ints& step) {
  if (stop == x.shape() && start == Ints(start.size(), 0) && step == Ints(step.size(), 1)) return x;
  return record(Op::slice, {x}, {{"start", start}, {"step", step}, {"stop", stop}});
}

Tensor transposed_pad(Site s) {
  Ints stop = s.y.shape();
  std::vector<std::pair<int64_t, int64_t>> widths(stop.size());
  Tensor g = s.g;
  for (int64_t axis = 0; axis < s.y.rank(); ++axis) {
    stop[axis] = s.y.dim(axis) - s.ints("high")[axis];
    const int64_t gap = s.ints("interior")[axis];
    if (gap == 0 || !s.a.dim(axis).is_named()) continue;
    // With a gap after the last element too, the count is the operand's even where that is 0.
    stop[axis] = s.a.dim(axis) * (gap + 1) + s.ints("low")[axis];
    widths[axis].second = gap;
  }
  if (std::ranges::any_of(widths, [](auto width) { return width.second > 0; })) g = pad(g, widths);
  return box(g, s.ints("low"), stop, shifted(s.ints("interior"), 1));
}

Cotangents transposed_concat(Site s) {
  const int64_t axis = s.node.attributes.integer("axis");
  Ints start(s.y.rank(), 0);
  Ints stop = s.y.shape();
  Cotangents parts(s.operands.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    stop[axis] = start[axis] + s.operands[i].dim(axis);
    if (s.needed[i]) parts[i] = box(s.g, start, stop, Ints(start.size(), 1));
    start[axis] = stop[axis];
  }
  return parts;
}

int64_t spatial_rank(Site s) { return std::ssize(s.ints("stride")); }

Tensor fold_to(const Tensor& windows, const Ints& size, Site s) {
  return record(Op::fold, {windows},
                {{"dilation", s.ints("dilation")}, {"size", size}, {"stride", s.ints("stride")}});
}

Tensor transposed_unfold(Site s) { return fold_to(s.g, tail(s.a.shape(), spatial_rank(s)), s); }

Tensor transposed_fold(Site s) {
  const Ints window = tail(s.a.shape(), spatial_rank(s));
  return record(Op::unfold, {s.g}, s.node.attributes.without("size").with("window", window));
}

Tensor transposed_avg_pool(Site s) {
  const Ints& window = s.ints("window");
  const Tensor share =
      reshape(widened(s.g) / product(window), joined(s.y.shape(), Ints(window.size(), 1)));
  const Tensor windows = broadcast_to(share, joined(s.y.shape(), window));

  const Ints start = joined(Ints(s.a.rank() - spatial_rank(s), 0), s.ints("padding"));
  Ints stop = s.a.shape();
  Shape padded = s.a.shape();
  for (size_t axis = 0; axis < start.size(); ++axis) {
    stop[axis] = Dim(stop[axis]) + start[axis];
    padded[axis] = Dim(padded[axis]) + 2 * start[axis];
  }
  return box(fold_to(windows, tail(padded, spatial_rank(s)), s), start, stop,
             Ints(start.size(), 1));
}

Tensor transposed_transpose(Site s) {
  return transpose(s.g, inverse_permutation(s.ints("permutation")));
}

// The transform in the other direction. On the way to a real signal, a frequency also stands for
// its mirror image, unless it is that itself.
Tensor transposed_fft(Site s) {
  const FftForm form = fft_form(s.a.shape(), s.node.attributes);
  const auto back = [&](const Tensor& g) {
    const Ints size = tail(s.a.shape(), std::ssize(s.ints("size")));
    return record(Op::fft, {g}, {{"inverse", !form.inverse}, {"size", size}});
  };
  if (!form.is_real) return back(s.g);
  const Tensor frequency = unsqueeze(iota(form.spectrum().back()), 1);
  const Tensor is_first = frequency == 0;
  const Tensor is_own_mirror = logical_or(is_first, frequency * 2 == Dim(form.lengths.back()));
  if (!form.inverse) return back(where(is_own_mirror, s.g, s.g * 0.5));
  const Tensor spectrum = back(s.g);
  return where(is_own_mirror, spectrum, spectrum * 2);
}

Tensor scatter_add_by_updates(Site s) { return record(Op::gather, {s.g, s.b}, s.node.attributes); }

}  // namespace

VjpTable linear_vjp_rules() {
  return {
      {Op::reshape, partials([](Site s) { return reshape(s.g, s.a.shape()); })},
      {Op::transpose, partials(transposed_transpose)},
      {Op::broadcast, partials([](Site s) { return sum_to_shape(s.g, s.a.shape()); })},
      {Op::pad, partials(transposed_pad)},
      {Op::flip, partials([](Site s) { return record(Op::flip, {s.g}, s.node.attributes); })},
      {Op::concat, transposed_concat},
      {Op::unfold, partials(transposed_unfold)},
      {Op::fold, partials(transposed_fold)},
      {Op::avg_pool, partials(transposed_avg_pool)},
      {Op::fft, partials(transposed_fft)},
      {Op::scatter_add, partials([](Site s) { return s.g; }, nullptr, scatter_add_by_updates)},
  };
}

}  // namespace plait::internal
