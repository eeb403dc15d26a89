// Fourier transforms and complex numbers. Random spectra are not those of real signals.
#include "plait/tests/laws/sample.h"
#include "plait/trace/ops.h"
#include "plait/trace/ops/fft.h"

namespace plait::test {
namespace {

Complex<> pair(const Tensors& x, size_t first = 0) { return {x[first], x[first + 1]}; }

Tensors complex_transforms(const Tensors& x) {
  return {view_as_real(fft(pair(x))),
          view_as_real(ifft(pair(x), {.axes = {1, 0}, .norm = FftNorm::ortho}))};
}

Tensors real_transforms(const Tensors& x) {
  return {view_as_real(rfft(x[0])), view_as_real(rfft(x[0], {.axes = {1, 0}})),
          view_as_real(rfft(x[0], {.axes = {0, 1}, .lengths = {2, 6}, .norm = FftNorm::forward}))};
}

Tensors inverse_real_transforms(const Tensors& x) {
  return {irfft(pair(x)), irfft(pair(x), {.axes = {0, 1}}),
          irfft(pair(x), {.axes = {0, 1}, .lengths = {4, 5}}),
          irfft(pair(x), {.axes = {0}, .lengths = {2}})};
}

Tensors there_and_back(const Tensors& x, const FftOptions& options) {
  const Complex<> z = rfft(x[0], options);
  return {view_as_real(z), irfft(z * z + Complex<>{z.imag, z.real}, options)};
}

Tensors arithmetic(const Tensors& x) {
  const Complex<> a = pair(x);
  const Complex<> b = pair(x, 2);
  return {view_as_real(a * conj(b) - 2), view_as_real(a / b + x[2]), view_as_real(1 / b)};
}

Tensors functions(const Tensors& x) {
  const Complex<> z = pair(x);
  return {abs(z),
          angle(z),
          view_as_real(exp(z)),
          view_as_real(log(z)),
          view_as_real(sqrt(-z)),
          view_as_real(polar(x[1], x[0]))};
}

Tensors products(const Tensors& x) {
  const Complex<> a = view_as_complex(x[0]);
  const Complex<> b = view_as_complex(x[1]);
  return {view_as_real(matmul(a, b)), view_as_real(einsum("ij,jk->kj", a, b))};
}

}  // namespace

Samples fft_samples() {
  return {
      {"fft", {{{2, 3}}, {{2, 3}}}, complex_transforms},
      {"rfft", {{{3, 4}}}, real_transforms},
      {"irfft", {{{3, 3}}, {{3, 3}}}, inverse_real_transforms},
      {"fft_of_prime_length",
       {{{29}}},
       [](const Tensors& x) {
         return there_and_back(x, {.lengths = {29}, .norm = FftNorm::ortho});
       }},
      {"fft_of_four_axes",
       {{{2, 3, 2, 2}}},
       [](const Tensors& x) {
         return there_and_back(x, {.axes = {0, 1, 2, 3}, .norm = FftNorm::ortho});
       }},
      {"complex_arithmetic", {{{2, 3}}, {{2, 3}}, positive({3}), {{3}}}, arithmetic},
      {"complex_functions", {{{2, 3}}, positive({2, 3})}, functions},
      {"complex_products", {{{2, 3, 2}}, {{3, 2, 2}}}, products},
  };
}

}  // namespace plait::test
