// Discrete Fourier transforms over any axes, as in numpy.fft. They compute in f32 or f64, and other
// types become f32.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/trace/ops/complex.h"
#include "plait/trace/tensor.h"

namespace plait {

// Which direction is divided by the number of points. With `ortho` both are, by its square root.
enum class FftNorm : uint8_t { backward, ortho, forward };

struct FftOptions {
  std::vector<int64_t> axes = {-1};
  // Of the signal, one for each axis. The operand is cut or padded with zeros to fit.
  Shape lengths = {};
  FftNorm norm = FftNorm::backward;
};

Complex<> fft(const ComplexArg& z, const FftOptions& options = {});
Complex<> ifft(const ComplexArg& z, const FftOptions& options = {});

// Along the last of the axes, a real signal of length n has n / 2 + 1 frequencies.
Complex<> rfft(const TensorArg& x, const FftOptions& options = {});
// Without `lengths`, the last one is taken to be even. The imaginary parts that the spectrum of a
// real signal cannot have are ignored.
Tensor irfft(const ComplexArg& z, const FftOptions& options = {});

}  // namespace plait
