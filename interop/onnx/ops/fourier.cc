// Fourier transforms. A signal's last axis has its parts: one if it is real, and else two.
#include "plait/interop/onnx/ops/steps.h"
#include "plait/trace/ops/fft.h"

namespace plait::internal::onnx {
namespace {

bool is_real(const Tensor& signal) {
  const int64_t parts = signal.size(-1);
  if (parts != 1 && parts != 2)
    fail("the signal is ", to_string(signal.type()), ", but its last axis must be 1 or 2.");
  return parts == 1;
}

Complex<> as_complex(const Tensor& signal) {
  return is_real(signal) ? make_complex(squeeze(signal, -1)) : view_as_complex(signal);
}

Tensor spectrum_of(const Tensor& signal, const FftOptions& options, bool is_one_sided) {
  if (!is_one_sided) return view_as_real(fft(as_complex(signal), options));
  if (!is_real(signal)) refuse("a one-sided transform of a complex signal.");
  return view_as_real(rfft(squeeze(signal, -1), options));
}

Results convert_dft(Operation& op) {
  const Tensor x = wide(op.floats(0));
  check_rank(x, 2, kMaxRank);
  int64_t axis = op.opset() < 20 ? op.integer("axis", 1) : op.has_input(2) ? op.known_int(2) : -2;
  if (axis < -x.rank() || axis == -1 || axis >= x.rank() - 1)
    fail("axis ", axis, " is not one of the signal's in ", to_string(x.type()), ".");
  if (axis < 0) axis += x.rank();
  const FftOptions options = {.axes = {axis},
                              .lengths = op.has_input(1) ? Shape{op.known_size(1)} : Shape{}};
  const bool is_one_sided = op.flag("onesided");
  const Tensor y = !op.flag("inverse") ? spectrum_of(x, options, is_one_sided)
                   : is_one_sided      ? unsqueeze(irfft(as_complex(x), options), -1)
                                       : view_as_real(ifft(as_complex(x), options));
  return as(y, op.input(0).dtype());
}

Results convert_stft(Operation& op) {
  const Tensor x = wide(op.floats(0));
  check_rank(x, 3, 3);
  const int64_t step = op.known_int(1);
  const std::optional<Tensor> window = op.optional_input(2);
  if (window) check_rank(*window, 1, 1);
  const int64_t length = op.has_input(3)
                             ? op.known_int(3)
                             : fixed_size(window ? window->size(0) : x.size(1), "a frame's length");
  if (step < 1 || length < 1 || surely_less(x.size(1), length)) {
    fail("frames of ", length, " at a step of ", step, " do not fit into ", to_string(x.type()),
         ".");
  }
  const Tensor starts = unsqueeze(iota((x.dim(1) - length) / step + 1) * step, 1);
  Tensor frames = take(x, 1, starts + iota(length));
  if (window) {
    check_has_shape(*window, {length}, "the window");
    frames = frames * unsqueeze(as(*window, x.dtype()), 1);
  }
  return as(spectrum_of(frames, {}, op.flag("onesided", /*fallback=*/true)), op.input(0).dtype());
}

}  // namespace

Converters fourier_converters() { return {{"DFT", 17, convert_dft}, {"STFT", 17, convert_stft}}; }

}  // namespace plait::internal::onnx
