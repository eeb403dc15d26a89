#include "plait/trace/ops/fft.h"

#include <algorithm>
#include <cmath>

#include "plait/graph/fft_form.h"
#include "plait/trace/ops/arguments.h"
#include "plait/trace/ops/create.h"
#include "plait/trace/ops/elementwise.h"

namespace plait {
namespace {

using internal::Call;
using internal::FftForm;
using internal::Ints;
using internal::joined;

// The tensors of this file end in an axis of their parts, as those of the op do.

Tensor fitted(Tensor x, const Ints& axes, const Shape& sizes) {
  for (size_t i = 0; i < axes.size(); ++i) {
    if (x.shape()[axes[i]] == sizes[i]) continue;
    const Dim missing = max(sizes[i] - x.dim(axes[i]), 0);
    if (missing.code() != 0) {
      std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
      widths[axes[i]].second = missing;
      x = pad(x, widths);
    }
    if (x.shape()[axes[i]] == sizes[i]) continue;
    Ints stop = x.shape();
    stop[axes[i]] = sizes[i];
    x = internal::record(
        internal::Op::slice, {x},
        {{"start", Ints(x.rank(), 0)}, {"step", Ints(x.rank(), 1)}, {"stop", stop}});
  }
  return x;
}

// One op.
Tensor along(const Tensor& x, const Ints& axes, const FftForm& form) {
  const int64_t parts = x.rank() - 1;
  const Ints order = joined(internal::without(internal::range(parts), axes), axes, {parts});
  const Shape size =
      form.is_real && form.inverse ? joined(form.lengths, {1}) : joined(form.spectrum(), {2});
  const Tensor y = internal::record(internal::Op::fft, {transpose(x, order)},
                                    {{"inverse", form.inverse}, {"size", size}});
  return transpose(y, internal::inverse_permutation(order));
}

// The real signal is at one end of the chain of ops.
Tensor along_any_number(const Tensor& x, const Ints& axes, const FftForm& form) {
  using internal::head;
  using internal::kMaxFftRank;
  using internal::tail;
  const int64_t more = std::ssize(axes) - kMaxFftRank;
  if (more <= 0) return along(x, axes, form);
  const auto first = [&](const Tensor& y) {
    return along_any_number(y, head(axes, more), {head(form.lengths, more), form.inverse});
  };
  const auto last = [&](const Tensor& y) {
    return along(y, tail(axes, kMaxFftRank),
                 {tail(form.lengths, kMaxFftRank), form.inverse, form.is_real});
  };
  return form.inverse ? last(first(x)) : first(last(x));
}

Tensor scaled(const Tensor& x, const FftForm& form, FftNorm norm) {
  if (norm == (form.inverse ? FftNorm::forward : FftNorm::backward)) return x;
  const Dim points = internal::product(form.lengths);
  if (points.is_named())
    return norm == FftNorm::ortho ? x / sqrt(full({}, 1, x.dtype()) * points) : x / points;
  const auto count = static_cast<double>(points.code());
  return x * (1 / (norm == FftNorm::ortho ? std::sqrt(count) : count));
}

Ints checked_axes(const Call& call, const Tensor& x, const FftOptions& options) {
  internal::sorted_axes(call, options.axes, x);
  if (options.axes.empty()) call.fail("there must be an axis to transform.");
  if (!options.lengths.empty() && options.lengths.size() != options.axes.size()) {
    call.fail("the lengths ", internal::bracketed(options.lengths), " must be one for each of the ",
              "axes ", internal::bracketed(options.axes), ".");
  }
  Ints axes;
  for (const int64_t axis : options.axes) axes.push_back(call.axis(axis, x));
  return axes;
}

// `part` is the signal or the spectrum without its axis of parts.
Tensor transformed(const Call& call, const Tensor& part, Tensor x, const FftOptions& options,
                   FftForm form) {
  const Ints axes = checked_axes(call, part, options);
  form.lengths = options.lengths;
  if (form.lengths.empty()) {
    form.lengths = internal::picked(part.shape(), axes);
    if (form.is_real && form.inverse) form.lengths.back() = 2 * (Dim(form.lengths.back()) - 1);
  }
  if (std::ranges::any_of(form.lengths, [](int64_t n) { return internal::surely_less(n, 1); })) {
    call.fail("the lengths of the signal must be positive, not ", internal::bracketed(form.lengths),
              ".");
  }
  if (x.dtype() != f64) x = internal::Trace::current().cast_if_needed(x, f32, internal::kRuleCast);
  x = fitted(x, axes, form.inverse ? form.spectrum() : form.lengths);
  return scaled(along_any_number(x, axes, form), form, options.norm);
}

}  // namespace

Complex<> fft(const ComplexArg& z, const FftOptions& options) {
  const Call call("fft", internal::checked_part(z));
  return view_as_complex(transformed(call, z.real, view_as_real(z), options, {}));
}

Complex<> ifft(const ComplexArg& z, const FftOptions& options) {
  const Call call("ifft", internal::checked_part(z));
  return view_as_complex(transformed(call, z.real, view_as_real(z), options, {.inverse = true}));
}

Complex<> rfft(const TensorArg& x, const FftOptions& options) {
  const Call call("rfft", x);
  return view_as_complex(transformed(call, x, unsqueeze(x, -1), options, {.is_real = true}));
}

Tensor irfft(const ComplexArg& z, const FftOptions& options) {
  const Call call("irfft", internal::checked_part(z));
  return squeeze(
      transformed(call, z.real, view_as_real(z), options, {.inverse = true, .is_real = true}), -1);
}

}  // namespace plait
