// One axis at a time, on Eigen's FFT.
#include "plait/exec/fft/host_fft.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "plait/graph/core/fail.h"

namespace plait::internal {
namespace {

// Eigen spends as many steps on each element as the length's prime factors add up to.
constexpr int64_t kMaxDirectFactor = 23;
// Eigen counts in ints, and a convolution is up to four times as long as its signal.
constexpr int64_t kMaxLength = int64_t{1} << 28;

bool has_small_factors(int64_t length) {
  for (int64_t factor = 2; factor <= kMaxDirectFactor; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

// Transforms lines of one length, on one thread. No result may overlap its input.
template <class T>
class LineTransform {
 public:
  using Number = std::complex<T>;

  LineTransform(int64_t length, bool inverse) : length_(length), inverse_(inverse) {
    engine_.SetFlag(Eigen::FFT<T>::Unscaled);
    engine_.SetFlag(Eigen::FFT<T>::HalfSpectrum);
    if (!has_small_factors(length)) prepare_convolution();
  }

  void operator()(const Number* input, Number* output) {
    if (length_ == 1) {
      *output = *input;
    } else if (!chirp_.empty()) {
      convolve(input, output);
    } else if (inverse_) {
      engine_.inv(output, input, length_);
    } else {
      engine_.fwd(output, input, length_);
    }
  }

  void operator()(const T* signal, Number* spectrum) {
    if (has_real_method()) {
      engine_.fwd(spectrum, signal, length_);
      return;
    }
    given_.assign(signal, signal + length_);
    made_.resize(length_);
    (*this)(given_.data(), made_.data());
    std::copy_n(made_.begin(), length_ / 2 + 1, spectrum);
    spectrum[0].imag(0);
    if (length_ % 2 == 0) spectrum[length_ / 2].imag(0);
  }

  void operator()(const Number* spectrum, T* signal) {
    if (has_real_method()) {
      engine_.inv(signal, spectrum, length_);
      return;
    }
    given_.resize(length_);
    made_.resize(length_);
    for (int64_t k = 0; 2 * k <= length_; ++k) {
      const int64_t mirror = (length_ - k) % length_;
      given_[mirror] = std::conj(spectrum[k]);
      given_[k] = k == mirror ? spectrum[k].real() : spectrum[k];
    }
    (*this)(given_.data(), made_.data());
    for (int64_t i = 0; i < length_; ++i) signal[i] = made_[i].real();
  }

 private:
  // Eigen then takes half the steps, and reads only the real parts of the first and last frequency.
  bool has_real_method() const { return length_ % 4 == 0 && chirp_.empty(); }

  // Bluestein's algorithm: since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a
  // chirp, which may be padded to a power of two.
  void prepare_convolution() {
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length_ - 1));
    const double turn = (inverse_ ? 1 : -1) * std::numbers::pi / static_cast<double>(length_);
    padded_.resize(padded);
    for (int64_t k = 0; k < length_; ++k) {
      chirp_.emplace_back(std::polar(1.0, turn * static_cast<double>(k * k % (2 * length_))));
      padded_[k] = padded_[(padded - k) % padded] = std::conj(chirp_[k]) / static_cast<T>(padded);
    }
    filter_.resize(padded);
    filtered_.resize(padded);
    engine_.fwd(filter_.data(), padded_.data(), padded);
  }

  void convolve(const Number* input, Number* output) {
    const int64_t padded = std::ssize(padded_);
    for (int64_t k = 0; k < padded; ++k) padded_[k] = k < length_ ? input[k] * chirp_[k] : Number();
    engine_.fwd(filtered_.data(), padded_.data(), padded);
    for (int64_t k = 0; k < padded; ++k) filtered_[k] *= filter_[k];
    engine_.inv(padded_.data(), filtered_.data(), padded);
    for (int64_t k = 0; k < length_; ++k) output[k] = padded_[k] * chirp_[k];
  }

  int64_t length_;
  bool inverse_;
  Eigen::FFT<T> engine_;
  std::vector<Number> given_, made_;
  std::vector<Number> chirp_, filter_, padded_, filtered_;
};

double line_cost(int64_t length) {
  return 4 * static_cast<double>(length) * std::log2(static_cast<double>(length) + 1);
}

// `In` and `Out` are T or its complex type.
template <class T, class In, class Out>
void along_last_axis(const FftForm& form, int64_t batch, const In* input, Out* output,
                     RangeRunner run) {
  const int64_t length = form.lengths.back();
  const int64_t frequencies = form.spectrum().back();
  const int64_t from = form.inverse ? frequencies : length;
  const int64_t to = form.inverse ? length : frequencies;
  run(batch * product(form.lengths) / length, line_cost(length), [&](int64_t begin, int64_t end) {
    LineTransform<T> transform(length, form.inverse);
    for (int64_t line = begin; line < end; ++line)
      transform(input + line * from, output + line * to);
  });
}

// In place.
template <class T>
void along_other_axes(const FftForm& form, int64_t batch, std::complex<T>* values,
                      RangeRunner run) {
  const Shape shape = form.spectrum();
  for (int64_t axis = 0; axis + 1 < std::ssize(shape); ++axis) {
    const int64_t length = shape[axis];
    const int64_t stride = product(tail(shape, std::ssize(shape) - axis - 1));
    run(batch * product(shape) / length, line_cost(length), [&](int64_t begin, int64_t end) {
      LineTransform<T> transform(length, form.inverse);
      std::vector<std::complex<T>> given(length);
      std::vector<std::complex<T>> made(length);
      for (int64_t line = begin; line < end; ++line) {
        std::complex<T>* first = values + line / stride * stride * length + line % stride;
        for (int64_t i = 0; i < length; ++i) given[i] = first[i * stride];
        transform(given.data(), made.data());
        for (int64_t i = 0; i < length; ++i) first[i * stride] = made[i];
      }
    });
  }
}

}  // namespace

template <class T>
void host_fft(const FftForm& form, int64_t batch, const T* input, T* output, RangeRunner run) {
  using Number = std::complex<T>;
  if (std::ranges::max(form.lengths) > kMaxLength) {
    fail_with(absl::StatusCode::kUnimplemented, "fft: on the host a length is at most ", kMaxLength,
              ", but these are ", bracketed(form.lengths), ".");
  }
  const auto* given = reinterpret_cast<const Number*>(input);
  auto* made = reinterpret_cast<Number*>(output);
  if (form.is_real && form.inverse) {
    std::vector<Number> copy;
    if (form.lengths.size() > 1) {
      copy.assign(given, given + batch * product(form.spectrum()));
      along_other_axes(form, batch, copy.data(), run);
      given = copy.data();
    }
    along_last_axis<T>(form, batch, given, output, run);
    return;
  }
  if (form.is_real) {
    along_last_axis<T>(form, batch, input, made, run);
  } else {
    along_last_axis<T>(form, batch, given, made, run);
  }
  along_other_axes(form, batch, made, run);
}

template void host_fft(const FftForm&, int64_t, const float*, float*, RangeRunner);
template void host_fft(const FftForm&, int64_t, const double*, double*, RangeRunner);

}  // namespace plait::internal
